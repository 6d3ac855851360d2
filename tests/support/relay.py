"""A relay on a real loopback socket."""

import socket

from tests.support.packets import UEFI, Seen, packet


class Relay:
    def __init__(self, server, giaddr, circuit=None):
        self.server, self.giaddr, self.circuit = server, giaddr, circuit
        self.info = None  # all of option 82, when there is no circuit
        self.sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        self.sock.bind((giaddr, 0))

    def send(self, kind, mac, options=UEFI, **fields):
        self.send_bytes(
            packet(
                kind,
                mac,
                giaddr=self.giaddr,
                circuit=self.circuit,
                options=options,
                **{"info": self.info} | fields,
            )
        )

    def send_bytes(self, data):
        self.sock.sendto(data, self.server)

    def receive(self, seconds=10):
        self.sock.settimeout(seconds)
        try:
            return Seen(self.sock.recv(4096))
        except (TimeoutError, BlockingIOError):
            return None

    def ask(self, kind, mac, seconds=10, **fields):
        self.send(kind, mac, **fields)
        return self.receive(seconds)

    def lease(self, mac, **fields):
        offer = self.ask("discover", mac, **fields)
        assert offer and offer.kind == "offer"
        ack = self.ask("request", mac, ip=offer.ip, server=offer.options["server_id"], **fields)
        assert ack and (ack.kind, ack.ip) == ("ack", offer.ip)
        return ack
