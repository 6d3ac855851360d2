"""Head nodes on loopback that share one database, and a relay that forwards to all of them."""

from tests.support.daemon import Daemon
from tests.support.machines import ANSWERS
from tests.support.packets import UEFI
from tests.support.relay import Relay

FIRST, SECOND = "127.64.0.9", "127.64.0.10"


def start_head(directory, cleanup, text, database, address):
    """`text` is a loopback site."""
    (own := directory / address).mkdir(exist_ok=True)
    (own / "answers.j2").write_text(ANSWERS)
    daemon = Daemon(own, at(address, text), database=database)
    cleanup.callback(daemon.stop)
    return daemon


def at(address, text):
    return text.replace(f'address = "{FIRST}"', f'address = "{address}"', 1)


class Helpers(Relay):
    """Each request goes to every head, as a router with several IP helpers sends it."""

    def __init__(self, heads, giaddr, circuit=None):
        super().__init__(None, giaddr, circuit)
        self.heads = heads

    def send_bytes(self, data):
        for head in self.heads:
            self.sock.sendto(data, head.dhcp)

    def offers(self, mac, options=UEFI):
        """By the head's address."""
        self.send("discover", mac, options=options)
        offers = [self.receive() for _ in self.heads]
        assert [each and each.kind for each in offers] == ["offer"] * len(self.heads)
        return {each.options["server_id"]: each.ip for each in offers}

    def lease_from(self, head, mac, options=UEFI):
        offer = self.offers(mac, options)[head.address]
        ack = self.ask("request", mac, ip=offer, server=head.address, options=options)
        assert ack and (ack.kind, ack.ip, ack.options["server_id"]) == ("ack", offer, head.address)
        return ack
