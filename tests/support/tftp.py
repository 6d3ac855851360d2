"""A TFTP client that sends one packet at a time, built with scapy."""

import random
import socket

from scapy.layers.tftp import TFTP, TFTP_RRQ


class Client:
    def __init__(self, server):
        self.peer = self.server = server
        self.sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)

    def request(self, name, mode=b"octet", tail=b""):
        self.sock.sendto(bytes(TFTP() / TFTP_RRQ(filename=name, mode=mode)) + tail, self.server)

    def send(self, packet):
        self.sock.sendto(bytes(TFTP() / packet), self.peer)

    def receive(self, seconds=10):
        self.sock.settimeout(seconds)
        try:
            data, self.peer = self.sock.recvfrom(2048)
        except TimeoutError:
            return None
        return TFTP(data)


def put(daemon, name, size):
    (daemon.root / name).write_bytes(content := random.Random(size).randbytes(size))
    return content
