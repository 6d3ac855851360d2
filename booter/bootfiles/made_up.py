"""A node with made-up addresses, for rendering its templates before it has real ones."""

from booter.bootfiles.subject import Subject
from booter.hostnet.host import Host, host_of
from booter.model.addresses import Ip, Mac, Subnet
from booter.model.allocation import Address, Plumbed, Wiring
from booter.model.layout import link_of, with_boot_nic
from booter.model.machine import Machine
from booter.model.network import Network
from booter.model.nic_tag import ADMIN, NicTag
from booter.model.node import Node
from booter.model.site import Site

ANY_MAC = Mac("02:00:00:00:00:01")
_ANY_NETWORK = Network(
    ADMIN, NicTag.parse(ADMIN), Subnet.parse("192.0.2.0/24"), (), True, (Ip.parse("192.0.2.1"),)
)


def boot_networks(site: Site) -> dict[str | None, Network]:
    """One for each rack, by its key."""
    booted_on = [each for each in reversed(site.networks) if each.dhcp and each.tag.purpose == ADMIN]
    return dict(reversed({each.tag.rack_key: each for each in booted_on}.items())) or {None: _ANY_NETWORK}


def made_up_subject(
    site: Site, node: Node | None, network: Network, machine: Machine | None = None
) -> Subject:
    mac, ip = node.mac if node else ANY_MAC, (node and node.pin) or _any_address(network)
    return Subject(site, mac, node, machine or Machine(mac), ip, network, is_made_up=True)


def known_network(site: Site, node: Node, networks: dict[str | None, Network]) -> Network | None:
    """The one of `networks` that the site file puts it on."""
    if node.pin:
        return site.topology.network_at(node.pin)
    rack = site.rack_of_node(node)
    return networks.get(rack.key) if rack else None


def _any_address(network: Network) -> Ip:
    return Ip(network.subnet.last - 1)


def made_up_host(subject: Subject) -> Host:
    """With a made-up address on each network that it would have one on."""
    site, rack = subject.site, subject.rack
    layout = with_boot_nic(site.layout_of(subject.mac, rack), subject.mac)
    boot_link = link_of(subject.mac, layout)
    assert boot_link
    addresses = [Plumbed(boot_link.name, Address(subject.ip, subject.network), 0)]
    for interface in layout:
        for carried in interface.carries:
            fitting = site.topology.networks_for(carried.purpose, rack) if carried.count else []
            for family, network in {each.family: each for each in reversed(fitting)}.items():
                if carried.family in (None, family) and (carried.purpose, family) != (ADMIN, 4):
                    vlan_id = (network.vlan_id or 0) if carried.vlan_id is None else carried.vlan_id
                    address = Address(_any_address(network), network)
                    addresses += [
                        Plumbed(interface.name, address, vlan_id, carried.default_route)
                    ] * carried.count
    wiring = Wiring(subject.mac, rack, layout, tuple(addresses), site.topology)
    return host_of(wiring, subject.values["hostname"], site.server.address)
