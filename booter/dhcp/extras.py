"""The site file's own options and boot file for one client."""

from msgspec import Struct

from booter.dhcp.request import Request
from booter.dhcp.wire import Option
from booter.ipxe.firmware import user_classes
from booter.ipxe.placeholders import fill, node_values
from booter.model.addresses import Ip
from booter.model.extras import Extras, layered
from booter.model.network import Network
from booter.model.node import Node
from booter.model.site import Site

MAX_USER_CLASSES = 8  # of one request: each is tried against every class


class Given(Struct, frozen=True):
    options: dict[int, bytes | None] = {}  # None leaves out one that booter would send
    boot_file: str | None = None
    is_for_firmware: bool = False  # a class or the node has named the boot file, not its whole network


NOTHING_GIVEN = Given()


def given_to(request: Request, node: Node | None, ip: Ip, network: Network, site: Site) -> Given:
    if not (site.classes or network.extras or (node and node.extras)):
        return NOTHING_GIVEN
    own = layered(node.extras if node else None, *_of_classes(request, network, site))
    if (extras := layered(own, network.extras)) is None:
        return NOTHING_GIVEN
    values = node_values(site, request.mac, node.hostname if node else None, ip, network)
    return Given(
        {
            code: fill(value, values).encode() if isinstance(value, str) else value
            for code, value in extras.options.items()
        },
        extras.boot_file and fill(extras.boot_file, values),
        is_for_firmware=bool(own and own.boot_file),
    )


def _of_classes(request: Request, network: Network, site: Site) -> list[Extras]:
    if not site.classes:
        return []
    options = request.message.options
    vendor = options.get(Option.VENDOR_CLASS, b"").rstrip(b"\0").decode(errors="replace")
    listed = user_classes(options[Option.USER_CLASS]) if Option.USER_CLASS in options else []
    users = [each.decode(errors="replace") for each in listed[:MAX_USER_CLASSES]]
    return [
        each.extras for each in site.classes if each.matches(vendor, users, request.mac, network.tag.purpose)
    ]
