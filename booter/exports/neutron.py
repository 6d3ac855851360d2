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
    physnets = {_physnet(each): each.tag.purpose for each in networks}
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
    predefined = {each.name: _predefined(each) for each in networks}
    return {
        "neutron_settings": {"L2": layer_2, "L3": {"use_namespaces": True}, "predefined_networks": predefined}
    }


def _purposes(fuel: Fuel, topology: Topology) -> tuple[str, ...]:
    """By default, all but those of the hosts themselves and of their BMCs."""
    if fuel.purposes is not None:
        return fuel.purposes
    return tuple(
        purpose
        for purpose, pool in topology.pools.items()
        if purpose not in _HOSTS_OWN and not any(each.dhcp for each in pool.networks)
    )


def _has_trunk(site: Site) -> bool:
    return any(each.carried(TENANT_TRUNK) for layout in site.layouts for each in layout)


def _physnet(network: Network) -> str:
    return str(network.tag).lower()


def _predefined(network: Network) -> Document:
    # A role's bridge gets its network untagged, so there Neutron must add no tag of its own.
    is_tenants = network.tag.purpose == TENANT_TRUNK
    floating = next((each for each in network.ranges if FLOATING in each.tags), None)
    return {
        "shared": False,
        "tenant": "admin",
        "L2": {
            "network_type": "vlan" if is_tenants else "flat",
            "segment_id": (network.vlan_id or None) if is_tenants else None,
            "physnet": _physnet(network),
            "router_ext": network.tag.purpose == EXTERNAL,
        },
        "L3": {
            "subnet": str(network.subnet),
            "gateway": str(network.gateways[0]) if network.gateways else None,
            "nameservers": [str(ip) for ip in network.resolvers],
            "enable_dhcp": is_tenants,
            "floating": floating and f"{floating.start}:{floating.end}",
        },
    }
