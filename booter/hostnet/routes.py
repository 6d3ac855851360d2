"""Which of a node's networks leads where."""

from dataclasses import dataclass, replace

from booter.model.addresses import Ip, Subnet
from booter.model.network import Network, Route
from booter.model.nic_tag import ADMIN, EXTERNAL
from booter.model.topology import Topology


@dataclass(frozen=True, slots=True)
class Attachment:
    """A node's addresses in one network, on one link."""

    interface: str
    vlan_id: int
    link: str  # the interface, or its VLAN
    network: Network
    addresses: tuple[Ip, ...]
    wants_default_route: bool
    default_gateway: Ip | None = None  # on one attachment of each family
    routes: tuple[Route, ...] = ()  # without the default

    @property
    def gateway(self) -> Ip | None:
        own = [route.via for route in self.network.routes if not route.destination.prefix]
        return next(iter([*own, *self.network.gateways_for(self.addresses[0])]), None)

    @property
    def cidrs(self) -> list[str]:
        return [f"{ip}/{self.network.subnet.prefix}" for ip in self.addresses]


def with_routes(attachments: list[Attachment], topology: Topology, server: Ip) -> tuple[Attachment, ...]:
    """A destination is routed once, by the first network that leads there."""
    covered = {each.network.subnet for each in attachments}
    routes: list[list[Route]] = [[] for _ in attachments]

    def add(at: int, route: Route) -> None:
        if route.destination.prefix and route.destination not in covered:
            covered.add(route.destination)
            routes[at].append(route)

    for at, each in enumerate(attachments):
        for route in each.network.routes:
            add(at, route)
    routers = [(at, each, gateway) for at, each in enumerate(attachments) if (gateway := each.gateway)]
    for at, each, gateway in routers:
        pool = topology.pools.get(each.network.tag.purpose)
        for block in pool.blocks if pool else ():
            if block.is_v4 == gateway.is_v4:
                add(at, Route(block, gateway))

    defaults: dict[int, Attachment] = {}
    for _, each, _ in sorted(routers, key=lambda router: _default_route_rank(router[1])):
        defaults.setdefault(each.network.family, each)
    for at, each, gateway in routers:
        # Once the default route leads elsewhere, nothing else may lead to booter and to admin's servers.
        if each.network.tag.purpose == ADMIN and defaults[each.network.family].network.tag.purpose != ADMIN:
            for ip in (server, *each.network.resolvers, *each.network.ntp_servers):
                if ip.is_v4 == gateway.is_v4 and all(ip not in subnet for subnet in covered):
                    add(at, Route(Subnet.of(ip), gateway))

    return tuple(
        replace(
            each,
            routes=tuple(own),
            default_gateway=each.gateway if defaults.get(each.network.family) is each else None,
        )
        for each, own in zip(attachments, routes, strict=True)
    )


def _default_route_rank(attachment: Attachment) -> tuple[bool, bool, bool]:
    purpose = attachment.network.tag.purpose
    return not attachment.wants_default_route, purpose != EXTERNAL, purpose != ADMIN
