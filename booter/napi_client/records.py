"""NAPI's objects, as far as booter reads them, and their translation into booter's values."""

from contextlib import suppress

from msgspec import Struct

from booter.model.addresses import Ip, Mac, Subnet, parse_mac
from booter.model.network import Network, Range, Route
from booter.model.nic_tag import ADMIN, NicTag


class NicRecord(Struct, frozen=True):
    mac: str
    belongs_to_type: str = ""
    belongs_to_uuid: str = ""
    ip: str | None = None
    nic_tag: str | None = None
    network_uuid: str | None = None

    def __post_init__(self) -> None:
        """msgspec turns a ValueError here into a refusal of the whole answer."""
        parse_mac(self.mac)
        if self.ip:
            Ip.parse(self.ip)

    @property
    def key(self) -> Mac:
        return parse_mac(self.mac)

    @property
    def address(self) -> Ip | None:
        return Ip.parse(self.ip) if self.ip else None


class PoolRecord(Struct, frozen=True):
    uuid: str
    networks: list[str] = []
    nic_tags_present: list[str] = []


class NetworkRecord(Struct, frozen=True):
    uuid: str
    name: str
    nic_tag: str
    subnet: str
    provision_start_ip: str | None = None
    provision_end_ip: str | None = None
    gateway: str | None = None
    resolvers: list[str] = []
    routes: dict[str, str] = {}
    mtu: int | None = None
    vlan_id: int | None = None

    def to_network(self, name: str) -> Network:
        """Raises ValueError for a network that cannot boot nodes."""
        tag, subnet = NicTag.parse(self.nic_tag), Subnet.parse(self.subnet)
        if tag.purpose != ADMIN or not subnet.is_v4:
            raise ValueError("it is not an IPv4 network tagged admin or admin_rack_ID")
        start = Ip.parse(self.provision_start_ip) if self.provision_start_ip else subnet.first
        end = Ip.parse(self.provision_end_ip) if self.provision_end_ip else subnet.last
        routes = []
        for destination, via in self.routes.items():
            with suppress(ValueError):  # a next hop that is no address has no form in DHCP
                routes.append(Route(Subnet.parse(destination), Ip.parse(via)))
        return Network(
            name,
            tag,
            subnet,
            (Range(start, end),),
            dhcp=True,
            gateways=(Ip.parse(self.gateway),) if self.gateway else (),
            routes=tuple(route for route in routes if route.destination.is_v4 and route.via.is_v4),
            resolvers=tuple(dict.fromkeys(map(Ip.parse, self.resolvers))),
            mtu=self.mtu if self.mtu and 68 <= self.mtu <= 65535 else None,
            vlan_id=self.vlan_id,
        )


class AdminNetworks(Struct, frozen=True):
    """The pool named admin, if there is one, with its networks and the network named admin."""

    pool: PoolRecord | None = None
    networks: list[NetworkRecord] = []


class FieldError(Struct, frozen=True):
    code: str = ""
    message: str = ""


class ErrorRecord(Struct, frozen=True):
    code: str = ""
    message: str = ""
    errors: list[FieldError] = []
