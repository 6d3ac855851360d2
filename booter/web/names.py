"""The rack or the node that an operator means by a name."""

from booter.inventory.protocol import Inventory
from booter.model.addresses import Mac, parse_mac
from booter.model.network import Rack
from booter.model.refusal import Reason
from booter.web.api_protocol import Failure

_MAX_CHOICES_SHOWN = 20


def rack_named(name: str, inventory: Inventory) -> Rack:
    topology = inventory.site.topology
    if (rack := topology.rack_named(name.strip())) is None:
        racks = [each.id for each in topology.racks.values()]
        shown = ", ".join(racks[:_MAX_CHOICES_SHOWN]) + (", ..." if racks[_MAX_CHOICES_SHOWN:] else "")
        raise Failure(
            404, Reason.UNKNOWN_RACK, f"there is no rack {name!r}; the racks are: {shown or 'none'}"
        )
    return rack


def mac_of(node: str, inventory: Inventory) -> Mac:
    name, boots = node.strip().lower(), inventory.boots
    for each in inventory.site.nodes.values():
        if each.hostname.lower() == name:
            return each.mac
    try:
        return parse_mac(node)
    except ValueError:
        summaries = boots.summaries.items() if boots else ()
        macs = [mac for mac, each in summaries if (each.hostname or "").lower() == name and name]
    if len(macs) > 1:
        raise Failure(400, "bad-request", f"{node!r} is the name of {' and '.join(macs)}; give one MAC")
    if not macs:
        raise Failure(404, Reason.UNKNOWN_NODE, f"{node!r} is neither a node's name nor a MAC address")
    return macs[0]
