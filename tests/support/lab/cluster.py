"""Two head nodes, PostgreSQL and a router that relays for every rack, each in a namespace of its own."""

import socket
from contextlib import suppress

from tests.support.daemon import Daemon
from tests.support.lab.network import Host
from tests.support.packets import UEFI, Seen, packet
from tests.support.postgres import Postgres
from tests.support.sites import network, site

ADDRESSES = ("10.64.0.9", "10.64.0.10")
DATABASE = "10.64.0.5"


def rack_network(rack, extra=""):
    return network(f"admin_rack_{rack}", f"192.168.{rack}", extra)


class Cluster:
    """Rack N is 192.168.N.0/24."""

    def __init__(self, directory, cleanup, *sections):
        self._router = Host(cleanup)
        self._router.sh(
            "ip link add name core type bridge; ip addr add 10.64.0.1/24 dev core; ip link set dev core up;"
            "ip route add local 192.168.0.0/16 dev lo"
        )
        self._hosts = {address: self._plug_in(address, cleanup) for address in (DATABASE, *ADDRESSES)}
        self.postgres = Postgres(cleanup, self._hosts[DATABASE].prefix, fsync=True)
        url, self.heads = self.postgres.new_database(DATABASE), []
        for address in ADDRESSES:
            (own := directory / address).mkdir()
            text = site(*sections, address=address)
            self.heads.append(Daemon(own, text, self._hosts[address].prefix, database=url))
            cleanup.callback(self.heads[-1].stop)
        self._sock = self._router.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self._sock.bind(("0.0.0.0", 67))

    def drop_packets(self, address):
        """Those between that host and PostgreSQL's port, without a word to either end."""
        rules = "type filter hook {} priority 0; tcp dport 5432 drop; tcp sport 5432 drop;"
        chains = " ".join(f"chain {each} {{ {rules.format(each)} }};" for each in ("input", "output"))
        self._hosts[address].sh(f"nft 'table ip cut {{ {chains} }}'")

    def pass_packets(self, address):
        self._hosts[address].sh("nft flush ruleset")

    def send(self, kind, mac, rack, heads=None, **fields):
        data = packet(kind, mac, giaddr=f"192.168.{rack}.1", circuit=str(rack), options=UEFI, **fields)
        for head in heads or self.heads:
            self._sock.sendto(data, head.dhcp)

    def replies(self, seconds):
        """Until none has come for that long."""
        self._sock.settimeout(seconds)
        with suppress(TimeoutError):
            while True:
                yield Seen(self._sock.recv(4096))

    def lease(self, mac, rack, heads=None, seconds=10):
        """The ACK, or None. It takes the first offer."""
        self.send("discover", mac, rack, heads)
        has_asked = False
        for reply in self.replies(seconds):
            if reply.mac == mac and reply.kind == "ack":
                return reply
            if reply.mac == mac and reply.kind == "offer" and not has_asked:
                self.take(reply, heads)
                has_asked = True
        return None

    def take(self, offer, heads=None):
        rack, server = offer.ip.split(".")[2], offer.options["server_id"]
        self.send("request", offer.mac, rack, heads, ip=offer.ip, server=server)

    def _plug_in(self, address, cleanup):
        host, port = Host(cleanup), f"port{address.rpartition('.')[2]}"
        self._router.cable(port, host, "eth0")
        self._router.sh(f"ip link set dev {port} master core")
        host.sh(f"ip addr add {address}/24 dev eth0; ip route add default via 10.64.0.1")
        return host
