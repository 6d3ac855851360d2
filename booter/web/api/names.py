"""The node that an operator means by a name."""

from itertools import chain

from booter.inventory.protocol import Inventory
from booter.model.addresses import Ip, Mac, parse_mac
from booter.model.refusal import BadRequest, NotFound, Reason
from booter.model.text import choices


def mac_of(node: str, inventory: Inventory) -> Mac:
    name, summaries = node.strip().lower(), inventory.boots.summaries
    if declared := inventory.nodes.by_hostname.get(name):
        return declared.mac
    if ip := _address(name):
        if mac := inventory.leases.holder(ip):
            return mac
        raise NotFound(Reason.UNKNOWN_NODE, f"no node has the address {ip}; see 'booter nodes'")
    try:
        return parse_mac(node)
    except ValueError:
        macs = [mac for mac, boot in summaries.items() if (boot.hostname or "").lower() == name and name]
    if len(macs) > 1:
        raise BadRequest(f"{node!r} is the name of {' and '.join(macs)}; give one MAC")
    if not macs:
        names = chain(
            inventory.nodes.by_hostname, filter(None, (boot.hostname for boot in summaries.values()))
        )
        message = f"{node!r} is neither a node's name nor a MAC address; the names are: {choices(names)}"
        raise NotFound(Reason.UNKNOWN_NODE, message)
    return macs[0]


def _address(name: str) -> Ip | None:
    try:
        return Ip.parse(name)
    except ValueError:
        return None


def macs_of(node: str, inventory: Inventory) -> list[Mac]:
    """Returns all of a node's NICs for its hostname, and for a MAC that one alone."""
    if declared := inventory.nodes.by_hostname.get(node.strip().lower()):
        return declared.macs
    return [mac_of(node, inventory)]
