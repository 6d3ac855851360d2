"""The options with which a client sets up its network."""

from collections.abc import Iterable, Mapping

from booter.dhcp.boot import Boot
from booter.dhcp.decision import Decision
from booter.dhcp.extras import NOTHING_GIVEN, Given
from booter.dhcp.request import Request
from booter.dhcp.wire import Option
from booter.model.addresses import NO_IP, Ip
from booter.model.memo import per_site
from booter.model.network import Network
from booter.model.site import Site


def parameters(
    request: Request, decision: Decision, network: Network, given: Given, boot: Boot
) -> dict[int, bytes]:
    asked_for = request.message.options.get(Option.PARAMETER_LIST, b"")
    site, node = decision.site, decision.node
    routers = network.routers(decision.ip, site.server.address)
    if site.cnapi and site.cnapi.default_gateways is not None:
        is_own_link = not request.message.giaddr and request.arrival.local in network.subnet
        routers = site.cnapi.default_gateways if is_own_link else routers
    values = _of_network(site, network, routers, asked_for).copy()
    if node:
        values[Option.HOSTNAME] = node.hostname.encode()
    else:
        del values[Option.HOSTNAME]
    if given is NOTHING_GIVEN:
        return values
    return _as_asked(values | _own_options(request, given, boot), asked_for)


@per_site
def _of_network(site: Site, network: Network, routers: tuple[Ip, ...], asked_for: bytes) -> dict[int, bytes]:
    """With a place for the hostname."""
    resolvers = dict.fromkeys(network.resolvers + site.cnapi.resolvers) if site.cnapi else network.resolvers
    values = {
        Option.ROUTERS: _addresses(routers) or None,
        Option.RESOLVERS: _addresses(resolvers) or None,
        Option.HOSTNAME: b"",
        Option.DOMAIN: network.domain.encode() if network.domain else None,
        Option.MTU: network.mtu.to_bytes(2) if network.mtu else None,
        Option.NTP_SERVERS: _addresses(network.ntp_servers) or None,
        Option.CLASSLESS_ROUTES: _classless_routes(network, routers) if network.routes else None,
    }
    return _as_asked(values, asked_for)


def _as_asked(values: Mapping[int, bytes | None], asked_for: bytes) -> dict[int, bytes]:
    """What the client asked for comes first, in its order (RFC 2132 §9.8)."""
    unasked = [code for code in values if code != Option.CLASSLESS_ROUTES]
    return {code: value for code in (*asked_for, *unasked) if (value := values.get(code)) is not None}


def _own_options(request: Request, given: Given, boot: Boot) -> dict[int, bytes | None]:
    """The site file's, without those that would undo the boot."""
    own = {code: value for code, value in given.options.items() if code not in boot.options}
    if boot.file and request.firmware:  # to which this option outranks the header's field
        own.pop(Option.BOOT_FILE, None)
    elif boot.file:  # a switch looks here
        own.setdefault(Option.BOOT_FILE, boot.file.encode())
    return own


def _addresses(addresses: Iterable[Ip]) -> bytes:
    return b"".join([ip.packed for ip in addresses if ip.is_v4])


def _classless_routes(network: Network, routers: tuple[Ip, ...]) -> bytes:
    routes = [(each.destination.first, each.destination.prefix, each.via) for each in network.routes]
    # A client that gets this option ignores option 3, so the default route goes here too (RFC 3442).
    if routers and all(prefix for _, prefix, _ in routes):
        routes.append((NO_IP, 0, routers[0]))
    return b"".join(
        bytes([prefix]) + net.packed[: (prefix + 7) // 8] + via.packed for net, prefix, via in routes
    )
