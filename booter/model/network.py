"""Networks and racks."""

from dataclasses import dataclass

from booter.model.addresses import Ip, Subnet
from booter.model.nic_tag import NicTag


@dataclass(frozen=True, slots=True)
class Range:
    start: Ip
    end: Ip
    tags: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Route:
    destination: Subnet
    via: Ip


@dataclass(frozen=True, slots=True)
class Network:
    name: str
    tag: NicTag
    subnet: Subnet
    ranges: tuple[Range, ...]
    dhcp: bool
    gateways: tuple[Ip, ...] = ()
    routes: tuple[Route, ...] = ()
    resolvers: tuple[Ip, ...] = ()
    ntp_servers: tuple[Ip, ...] = ()
    domain: str | None = None
    mtu: int | None = None
    vlan_id: int | None = None

    def routers(self, node: Ip, server: Ip) -> tuple[Ip, ...]:
        """The gateways, rotated by the node's address so that a rack's nodes spread over them.

        Without a gateway, the next hop towards the server stands in: firmware reads no routes.
        """
        if self.gateways:
            first = node % len(self.gateways)
            return self.gateways[first:] + self.gateways[:first]
        towards_server = [route for route in self.routes if server in route.destination]
        if not towards_server or server in self.subnet:
            return ()
        return (max(towards_server, key=lambda route: route.destination.prefix).via,)

    def reaches(self, server: Ip) -> bool:
        return server in self.subnet or bool(self.routers(server, server))

    def __str__(self) -> str:
        return f"{self.name} ({self.subnet})"


@dataclass(frozen=True, slots=True)
class Rack:
    id: str
    switches: tuple[str, ...] = ()
    backplanes: tuple[str, ...] = ()
    relays: tuple[Ip, ...] = ()
    ip_helpers: tuple[Ip, ...] = ()
    platform: str | None = None

    @property
    def key(self) -> str:
        return self.id.lower()
