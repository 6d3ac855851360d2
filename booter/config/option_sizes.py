"""Options that are too long for a reply once their placeholders are filled in, or taken together."""

from collections.abc import Iterator

from booter.config.table import Faults, key_path
from booter.ipxe.placeholders import fill, node_values
from booter.model.addresses import Mac
from booter.model.extras import MAX_BOOT_FILE, MAX_OPTION, Extras, layered
from booter.model.network import Network
from booter.model.node import Node
from booter.model.site import Site

# In a reply of 548 bytes (RFC 2131 §2): what its header, the lease's own options and a relay's ids leave.
USUAL_ROOM = 548 - 241 - 27 - 40
MAX_LISTED = 20

_Use = tuple[str, Extras, Network, Node | None]  # the place that has them, and a client that may get them


def check_option_sizes(site: Site, faults: Faults) -> None:
    for place, extras, network, node in _uses(site):
        for key, size in _sizes(extras, network, node, site).items():
            limit = MAX_BOOT_FILE if key == "boot_file" else MAX_OPTION
            if size > limit:
                problem = (
                    f"filled in, its {size} bytes are too long for the reply, which has room for {limit}"
                )
                faults.add(f"{place}.{key}", problem)


def crowded_replies(site: Site) -> list[str]:
    warnings = []
    for place, extras, network, node in _uses(site):
        together = layered(extras, network.extras) or extras
        size = sum(2 + each for each in _sizes(together, network, node, site).values())
        if size > USUAL_ROOM:
            warnings.append(
                f"{place}: its clients' options take {size} bytes, too long for the usual reply, which has "
                f"room for about {USUAL_ROOM}; unless a client asks for a larger one, some are left out"
            )
    return warnings[:MAX_LISTED]


def _uses(site: Site) -> Iterator[_Use]:
    served = [each for each in site.networks if each.dhcp]
    yield from ((key_path("networks", each.name), each.extras, each, None) for each in served if each.extras)
    served.sort(key=lambda each: -sum(_sizes(each.extras, each, None, site).values()) if each.extras else 0)
    for each in site.classes:
        if network := next((one for one in served if each.purpose in (None, one.tag.purpose)), None):
            yield each.place, each.extras, network, None
    for node in site.nodes.values() if served else ():
        if node.extras:
            network = site.topology.network_at(node.pin) if node.pin else None
            yield key_path("nodes", node.hostname), node.extras, network or served[0], node


def _sizes(extras: Extras, network: Network, node: Node | None, site: Site) -> dict[str, int]:
    hostname = node.hostname if node else None
    values = node_values(site, Mac("00:00:00:00:00:00"), hostname, network.subnet.last, network)
    given = {f"options.{code}": value for code, value in extras.options.items()} | {
        "boot_file": extras.boot_file
    }
    return {
        key: len(fill(value, values).encode() if isinstance(value, str) else value)
        for key, value in given.items()
        if value is not None
    }
