"""Neutron's ML2 settings as Fuel hands them over, on the bridges of the nodes' network schemes."""

from typing import Any

from booter.hostnet.fuel import bridge_of
from booter.model.fuel import Fuel
from booter.model.layout import TENANT_TRUNK
from booter.model.network import Network, Rack
from booter.model.nic_tag import ADMIN, EXTERNAL
from booter.model.site import Site
from booter.model.topology import Topology

Document = dict[str, Any]

FLOATING = "floating"
_HOSTS_OWN = (ADMIN, "management", "storage")


def neutron_settings(site: Site, topology: Topology, rack: Rack | None) -> Document:
    fuel = site.fuel
    purposes = _purposes(fuel, topology)
    networks = [
        network
        for purpose in purposes
        if purpose in topology.pools
        for network in (topology.networks_for(purpose, rack) if rack else topology.pools[purpose].networks)
    ]
    physnets = {_physnet(network): network.tag.purpose for network in networks}
    if TENANT_TRUNK not in physnets.values() and _has_trunk(site):
        physnets[TENANT_TRUNK] = TENANT_TRUNK
    bridges = {name: bridge_of(purpose, fuel) for name, purpose in physnets.items()}
    tenant_vlans = ":".join(map(str, fuel.tenant_vlans))
    ranges = {name: tenant_vlans if purpose == TENANT_TRUNK else None for name, purpose in physnets.items()}
    drivers = [*(fuel.type_drivers or ["vlan"]), fuel.segmentation_type.value]
    drivers += ["vlan" if vlans else "flat" for vlans in ranges.values()]
    layer_2 = {
        "mechanisms": list(fuel.mechanisms),
        "type_drivers": list(dict.fromkeys(drivers)),
        "l2_population": fuel.l2_population,
        "arp_responder": fuel.arp_responder,
        "segmentation_type": fuel.segmentation_type.value,
        "base_mac": fuel.base_mac,
        "phys_nets": {name: {"bridge": bridges[name], "vlan_range": ranges[name]} for name in physnets},
        "bridge_mappings": ",".join(f"{name}:{bridge}" for name, bridge in bridges.items()),
        "network_vlan_ranges": ",".join(
            f"{name}:{vlans}" if vlans else name for name, vlans in ranges.items()
        ),
        "phys_bridges": list(dict.fromkeys(bridges.values())),
    }
    segments: dict[tuple[str, int | None], list[Network]] = {}
    for network in networks:  # ML2 takes one flat network per physnet, which may have several subnets.
        segments.setdefault((_physnet(network), _segment_id(network)), []).append(network)
    predefined = {group[0].name: _predefined(group) for group in segments.values()}
    return {
        "neutron_settings": {"L2": layer_2, "L3": {"use_namespaces": True}, "predefined_networks": predefined}
    }


def _purposes(fuel: Fuel, topology: Topology) -> tuple[str, ...]:
    """Returns the purposes that Neutron is given: by default, all but the hosts' own and their BMCs'."""
    if fuel.purposes is not None:
        return fuel.purposes
    return tuple(
        purpose
        for purpose, pool in topology.pools.items()
        if purpose not in _HOSTS_OWN and not any(network.dhcp for network in pool.networks)
    )


def _has_trunk(site: Site) -> bool:
    return any(interface.carried(TENANT_TRUNK) for layout in site.layouts for interface in layout)


def _physnet(network: Network) -> str:
    return str(network.tag).lower()


def _segment_id(network: Network) -> int | None:
    """Returns a tenant network's VLAN. Any other reaches its bridge untagged, so Neutron adds no tag."""
    return (network.vlan_id or None) if network.tag.purpose == TENANT_TRUNK else None


def _predefined(networks: list[Network]) -> Document:
    first, *others = networks
    layer_2 = {
        "network_type": "vlan" if first.tag.purpose == TENANT_TRUNK else "flat",
        "segment_id": _segment_id(first),
        "physnet": _physnet(first),
        "router_ext": first.tag.purpose == EXTERNAL,
    }
    document = {"shared": False, "tenant": "admin", "L2": layer_2, "L3": _layer_3(first)}
    return document | ({"other_subnets": list(map(_layer_3, others))} if others else {})


def _layer_3(network: Network) -> Document:
    floating = next((span for span in network.ranges if FLOATING in span.tags), None)
    return {
        "subnet": str(network.subnet),
        "gateway": str(network.gateways[0]) if network.gateways else None,
        "nameservers": [str(ip) for ip in network.resolvers],
        "enable_dhcp": network.tag.purpose == TENANT_TRUNK,
        "floating": floating and f"{floating.start}:{floating.end}",
    }
