"""NAPI's and CNAPI's objects, as far as booter reads them."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import msgspec
from msgspec import Struct

from booter.model.addresses import Ip, Mac, Subnet, parse_mac
from booter.model.network import Network, Range, Route
from booter.model.nic_tag import ADMIN, NicTag, is_admin_tag

MAX_DOCUMENT_DEPTH = 16


class Verbatim(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Checked fields beside the object as it came, which files and commands pass on unchanged."""

    document: dict[str, Any] = {}

    @classmethod
    def of(cls, document: Any) -> Self:
        """Checks a document, and keeps it. Raises msgspec.ValidationError."""
        if _is_deeper(document, MAX_DOCUMENT_DEPTH):
            raise msgspec.ValidationError(f"nested more than {MAX_DOCUMENT_DEPTH} deep")
        return msgspec.structs.replace(msgspec.convert(document, cls), document=document)


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(child, levels - 1) for child in children)


class NicRecord(Verbatim, frozen=True):
    mac: str
    belongs_to_type: str = ""
    belongs_to_uuid: str = ""
    ip: str | None = None
    nic_tag: str | None = None
    network_uuid: str | None = None
    netmask: str | None = None
    nic_tags_provided: tuple[str, ...] = ()
    resolvers: tuple[str, ...] = ()
    routes: dict[str, str] = {}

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

    @property
    def is_on_fabric(self) -> bool:
        """Whether it is on a tenant's overlay. NAPI then adds a slash and the overlay's id to its tag."""
        return "/" in (self.nic_tag or "")


class AggregationRecord(Verbatim, frozen=True):
    name: str
    id: str = ""
    macs: tuple[str, ...] = ()
    lacp_mode: str = "off"
    nic_tags_provided: tuple[str, ...] = ()


class TagRecord(Verbatim, frozen=True):
    name: str


class PoolRecord(Verbatim, frozen=True):
    uuid: str
    name: str = ""
    networks: list[str] = []
    nic_tags_present: list[str] = []


class NetworkRecord(Verbatim, frozen=True):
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

    def is_open_to(self, owner: str | None) -> bool:
        """Whether that owner may have NICs on it. A network without owners is open to all."""
        return owner in (self.document.get("owner_uuids") or [owner])

    def to_boot_network(self, name: str) -> Network:
        """Does what `to_network` does, but raises ValueError if it cannot boot nodes."""
        if not (network := self.to_network(name)).dhcp:
            raise ValueError("it is not an IPv4 network tagged admin or admin_rack_ID")
        return network

    def to_network(self, name: str) -> Network:
        """Converts it to booter's own Network. Raises ValueError."""
        tag, subnet = NicTag.parse(self.nic_tag), Subnet.parse(self.subnet)
        start = Ip.parse(self.provision_start_ip) if self.provision_start_ip else subnet.first
        end = Ip.parse(self.provision_end_ip) if self.provision_end_ip else subnet.last
        routes = []
        for destination, via in self.routes.items():
            with suppress(ValueError):  # A next hop that is no address has no form in DHCP.
                routes.append(Route(Subnet.parse(destination), Ip.parse(via)))
        return Network(
            name,
            tag,
            subnet,
            (Range(start, end),),
            dhcp=tag.purpose == ADMIN and subnet.is_v4,
            gateways=(Ip.parse(self.gateway),) if self.gateway else (),
            routes=tuple(
                route for route in routes if route.destination.is_v4 == route.via.is_v4 == subnet.is_v4
            ),
            resolvers=tuple(dict.fromkeys(map(Ip.parse, self.resolvers))),
            mtu=self.mtu if self.mtu and 68 <= self.mtu <= 65535 else None,
            vlan_id=self.vlan_id,
        )


class AdminNetworks(Struct, frozen=True, dict=True):
    """The admin pools, and the networks that nodes boot on. napi-cache.db stores these fields by name."""

    pool: PoolRecord | None = None  # the one named admin
    networks: list[NetworkRecord] = []
    tags: list[TagRecord] = []
    further_pools: list[PoolRecord] = []  # admin_2 and so on, since a pool holds only 64 networks

    @cached_property
    def pool_uuids(self) -> dict[str, str]:
        """The UUID of each network's admin pool, by the network's UUID. The pool named admin wins."""
        pools = [*self.further_pools, *([self.pool] if self.pool else [])]
        return {network: pool.uuid for pool in pools for network in pool.networks}

    @cached_property
    def pool_tags(self) -> frozenset[str]:
        """The nic tags that make a NIC a server's admin NIC, besides `admin` itself."""
        further = [tag for pool in self.further_pools for tag in pool.nic_tags_present if is_admin_tag(tag)]
        return frozenset([*(self.pool.nic_tags_present if self.pool else ()), *further])

    def takes_new_nics(self, network: NetworkRecord) -> bool:
        return network.name == ADMIN or network.uuid in self.pool_uuids


class ServerRecord(Verbatim, frozen=True):
    uuid: str
    hostname: str | None = None


class PlatformRecord(Verbatim, frozen=True):
    os: str | None = None


class ModuleRecord(Struct, frozen=True):
    path: str
    type: str
    content: str


class BootRecord(Verbatim, frozen=True):
    """A server's boot parameters in CNAPI."""

    platform: str
    kernel_args: dict[str, Any] | None = None
    kernel_flags: dict[str, Any] | None = None
    boot_modules: list[ModuleRecord] | None = None
    default_console: str | None = None
    serial: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.+-]{0,127}", self.platform, re.ASCII):
            raise ValueError("the platform is not the name of a directory")


class FieldError(Struct, frozen=True):
    code: str = ""
    message: str = ""


class ErrorRecord(Struct, frozen=True):
    code: str = ""
    message: str = ""
    errors: list[FieldError] = []
