"""Nodes that are known by their switch ports, and the requests that come from those ports."""

from tests.support.packets import UEFI, option82

PIN = "192.168.100.10"
RULE = "[[rules]]\ncircuit_id = 'Ethernet(?P<port>.*)'\nhostname = 'r{rack}-u{port}'\n"


def on_ports(name, number, extra=""):
    ports = ", ".join(f'{{ switch = "tor-{side}", circuit_id = "Ethernet{number}" }}' for side in "ab")
    return f"\n[nodes.{name}]\nports = [{ports}]\n{extra}\n"


def port(number, side="a", rack=100):
    return {"giaddr": f"192.168.{rack}.1", "info": option82(f"Ethernet{number}", f"tor-{side}")}


def board(number):
    return [*UEFI, (97, b"\0" + bytes(range(number, number + 16)))]


def identity(reply):
    return reply.options.get("hostname", b"").decode(), reply.ip
