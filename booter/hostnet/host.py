"""A node's wiring -> its links, and on each its addresses and routes. Every document renders this."""

import hashlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace

from booter.hostnet.routes import Attachment, with_routes
from booter.model.addresses import Ip, Mac, made_up_mac
from booter.model.allocation import HostNetwork, InterfaceAddress
from booter.model.layout import MAX_NAME, TENANT_TRUNK, Interface

USUAL_MTU = 1500
BOND_MONITOR_MS = 100  # without a monitor, Linux never notices that a member's link is down

_UUID_NAMESPACE = uuid.UUID("6f0c2a52-8d0e-4b7e-9d55-b007e4b007e4")


@dataclass(frozen=True, slots=True)
class Vlan:
    name: str
    parent: str
    id: int
    mac: Mac
    mtu: int | None


@dataclass(frozen=True, slots=True)
class Unaddressed:
    """A network that a host carries only for its guests."""

    purpose: str
    interface: str
    vlan_id: int | None  # None passes every VLAN


@dataclass(frozen=True, slots=True)
class Host:
    hostname: str
    uuid: str
    rack: str | None
    nics: tuple[Interface, ...]
    bonds: tuple[Interface, ...]  # each with a MAC
    vlans: tuple[Vlan, ...]
    attachments: tuple[Attachment, ...]
    unaddressed: tuple[Unaddressed, ...]

    def on(self, link: str) -> list[Attachment]:
        return [each for each in self.attachments if each.link == link]


def stable_uuid(name: str) -> str:
    return str(uuid.uuid5(_UUID_NAMESPACE, name))


def hashed_name(name: str) -> str:
    """Short enough for an interface, and as unique and stable as the name."""
    return f"{name[: MAX_NAME - 7]}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def link_name(interface: str, vlan_id: int | None) -> str:
    name = f"{interface}.{vlan_id}" if vlan_id else interface
    return name if len(name) <= MAX_NAME else hashed_name(name)


def host_of(host_network: HostNetwork, hostname: str, server: Ip) -> Host:
    attachments = with_routes(_attachments(host_network), host_network.topology, server)
    interfaces = {each.name: each for each in host_network.interfaces}
    vlans: dict[str, Vlan] = {}
    for declared in host_network.interfaces:
        riders = [each for each in attachments if each.interface == declared.name]
        # A VLAN cannot carry more than its link, nor a bond more than its members.
        mtu = declared.mtu or _mtu_for(riders)
        for name in (declared.name, *declared.members) if mtu else ():
            interfaces[name] = replace(interfaces[name], mtu=mtu)
        mac = _mac_for(declared, host_network)
        if declared.members:
            interfaces[declared.name] = replace(interfaces[declared.name], mac=mac)
        for each in filter(lambda each: each.vlan_id, riders):
            # Left without an MTU, a VLAN would inherit one that was raised for another's sake.
            own = (
                _mtu_for([other for other in riders if other.link == each.link]) or declared.mtu or USUAL_MTU
            )
            vlans[each.link] = Vlan(each.link, declared.name, each.vlan_id, mac, mtu and min(own, mtu))
    return Host(
        hostname=hostname,
        uuid=host_network.uuid or stable_uuid(host_network.mac),
        rack=host_network.rack.id if host_network.rack else None,
        nics=tuple(each for each in interfaces.values() if not each.members),
        bonds=tuple(each for each in interfaces.values() if each.members),
        vlans=tuple(vlans.values()),
        attachments=attachments,
        unaddressed=tuple(_unaddressed(host_network)),
    )


def _attachments(host_network: HostNetwork) -> list[Attachment]:
    grouped: dict[tuple[str, int, str], list[InterfaceAddress]] = {}
    for each in host_network.addresses:
        grouped.setdefault((each.interface, each.vlan_id, each.address.network.name), []).append(each)
    order = {each.name: at for at, each in enumerate(host_network.interfaces)}
    attachments = []
    for (interface, vlan_id, _), group in grouped.items():
        attachments.append(
            Attachment(
                interface,
                vlan_id,
                link=link_name(interface, vlan_id),
                network=group[0].address.network,
                addresses=tuple(each.address.ip for each in group),
                wants_default_route=group[0].default_route,
            )
        )
    return sorted(attachments, key=lambda each: (order[each.interface], each.vlan_id, each.network.family))


def _unaddressed(host_network: HostNetwork) -> Iterator[Unaddressed]:
    addressed = {each.address.network.tag.purpose for each in host_network.addresses}
    for interface in host_network.interfaces:
        for carried in interface.carries:
            if not carried.count and carried.purpose not in addressed:
                networks = host_network.topology.networks_for(carried.purpose, host_network.rack)
                vlans = [carried.vlan_id, *(each.vlan_id for each in networks), 0]
                vlan_id = next(each for each in vlans if each is not None)
                yield Unaddressed(
                    carried.purpose, interface.name, None if carried.purpose == TENANT_TRUNK else vlan_id
                )


def _mtu_for(attachments: list[Attachment]) -> int | None:
    """None if no network names one."""
    mtus = [each.network.mtu for each in attachments]
    return max(mtu or USUAL_MTU for mtu in mtus) if any(mtus) else None


def _mac_for(link: Interface, host_network: HostNetwork) -> Mac:
    """cloud-init needs one for a bond or a VLAN. Any will do, so without a known one it is made up."""
    known = [each.mac for each in host_network.interfaces if each.name in link.members and each.mac]
    local = made_up_mac(0x02, f"{host_network.mac} {link.name}")
    return link.mac or (host_network.mac if host_network.mac in known else next(iter(known), local))
