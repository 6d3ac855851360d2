"""A compute node's addresses, from its sysinfo."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct, field

from booter.model.nic_tag import ADMIN
from booter.netconfig._errors import BadDocument
from booter.netconfig._nics import Nic, first_on, is_address, purpose_of_nic
from booter.netconfig._services import Object, Services, by_uuid, read
from booter.netconfig._tags import tag_is


class _Link(Struct):
    mac: str | None = field(default=None, name="MAC Address")
    ip4addr: str | None = None
    tags: list[str] = field(default_factory=list, name="NIC Names")
    host: str | None = field(default=None, name="Host Interface")


class Sysinfo(Struct):
    links: dict[str, _Link] = field(default_factory=dict, name="Network Interfaces")
    vnics: dict[str, _Link] = field(default_factory=dict, name="Virtual Network Interfaces")
    admin_tag: str | None = field(default=None, name="Admin NIC Tag")
    admin_ip: str | None = field(default=None, name="Admin IP")
    agent_ip: str | None = field(default=None, name="CN Agent IP")
    system_type: str | None = field(default=None, name="System Type")
    uuid: str | None = field(default=None, name="UUID")
    datacenter: str | None = field(default=None, name="Datacenter Name")

    def admin_nic(self) -> Nic | None:
        """Finds the admin NIC by the exact tag that the node names, as triton-netconfig does."""
        for name, link in self.links.items():
            if (self.admin_tag or ADMIN) in link.tags:
                return Nic(name, ADMIN, link.mac, link.ip4addr)
        return None

    def virtual_nics(self) -> Iterator[Nic]:
        """Yields the VNICs that are named after their tag and one digit. Any other was made by hand."""
        for name, vnic in self.vnics.items():
            link = self.links.get(vnic.host or "")
            if re.fullmatch(r".+[0-9]", name) and link and name[:-1] in link.tags:
                yield Nic(name, name[:-1], vnic.mac, vnic.ip4addr)

    def nics(self) -> list[Nic]:
        """Lists all NICs. The admin link's address counts for admin only, whatever other tags it has."""
        admin = self.admin_nic()
        others = [
            Nic(name, tag, link.mac, None if admin and name == admin.name else link.ip4addr)
            for name, link in self.links.items()
            for tag in link.tags or [""]
            if not tag_is(tag, ADMIN)
        ]
        return [*([admin] if admin else []), *self.virtual_nics(), *others]


def sysinfo_of(node: Object | str, services: Services | None) -> Sysinfo:
    """Reads sysinfo, or CNAPI's record that holds it, or looks it up by the server's UUID."""
    document = by_uuid(node, services, "cnapi", "server", "servers") if isinstance(node, str) else node
    is_server = isinstance(document, Mapping) and "sysinfo" in document
    if (sysinfo := read(document["sysinfo"] if is_server else document, Sysinfo, "sysinfo")) == Sysinfo():
        raise BadDocument("this is not sysinfo: it has no Network Interfaces")
    return sysinfo


def node_ip(node: Object | str, purpose: str = ADMIN, services: Services | None = None) -> str:
    """Returns a compute node's address on a network. Raises NotOnNetwork.

    `node` is its sysinfo, CNAPI's record of it or, with `services`, its UUID.
    """
    return _ip(sysinfo_of(node, services), purpose)


def node_mac(node: Object | str, purpose: str = ADMIN, services: Services | None = None) -> str:
    """Returns the MAC of a compute node's NIC on a network, or else of the link that carries the network."""
    sysinfo = sysinfo_of(node, services)
    return first_on(sysinfo.nics(), purpose, "mac", _subject(sysinfo, purpose))


def node_nic_purpose(node: Object | str, nic: str, services: Services | None = None) -> str | None:
    """Returns the reserved network of a node's NIC, given by MAC, name or address. Raises NotOnNetwork."""
    sysinfo = sysinfo_of(node, services)
    every = [
        Nic(name, tag, link.mac, link.ip4addr) for name, link in sysinfo.links.items() for tag in link.tags
    ]
    every += [Nic(name, None, vnic.mac, vnic.ip4addr) for name, vnic in sysinfo.vnics.items()]
    return purpose_of_nic([*sysinfo.nics(), *every], nic, "this sysinfo")


def agent_ip(node: Object | str, services: Services | None = None) -> str:
    """Returns where a node's agents listen: its admin address, unless a mock server names another."""
    sysinfo = sysinfo_of(node, services)
    return (sysinfo.system_type == "Virtual" and sysinfo.agent_ip) or _ip(sysinfo, ADMIN)


def _ip(sysinfo: Sysinfo, purpose: str) -> str:
    stated = sysinfo.admin_ip or ""  # It may be "dhcp".
    if purpose.lower() == ADMIN and is_address(stated):
        return stated
    return first_on(sysinfo.nics(), purpose, "ip", _subject(sysinfo, purpose))


def _subject(sysinfo: Sysinfo, purpose: str) -> str:
    if purpose.lower() == ADMIN:
        return f"this sysinfo, whose Admin NIC Tag is {sysinfo.admin_tag or ADMIN},"
    return "this sysinfo"
