"""A node's NICs and aggregations in NAPI -> its interfaces, and the addresses on them. No I/O."""

from booter.inventory.triton.networks import Networks
from booter.inventory.triton.survey import Hardware
from booter.model.addresses import Mac
from booter.model.allocation import Plumbed, Wiring
from booter.model.layout import BondMode, Interface, Layout, link_of
from booter.model.nic_tag import ADMIN


def wiring_of(hardware: Hardware, networks: Networks, owner: str | None) -> Wiring:
    """NAPI knows no device names, so the NICs are numbered, from the one that was asked about."""
    first = hardware.nics[0]
    is_guest = first.belongs_to_type == "zone"  # its VLAN ends at its host
    provided = {tag for nic in hardware.nics for tag in nic.nic_tags_provided}
    provided |= {tag for each in hardware.aggregations for tag in each.nic_tags_provided}
    bonded = {Mac(mac) for each in hardware.aggregations for mac in each.macs}
    # The rest are virtual NICs, which ride on the link that provides their tag.
    physical = [
        nic.key
        for nic in hardware.nics
        if nic.nic_tags_provided or nic.nic_tag not in provided or nic.key in bonded or is_guest
    ]
    names = {mac: f"eth{number}" for number, mac in enumerate(dict.fromkeys([*physical, *sorted(bonded)]))}
    layout: Layout = (
        *(Interface(name, mac, is_named=False) for mac, name in names.items()),
        *(
            Interface(
                each.name,
                members=tuple(names[Mac(mac)] for mac in each.macs),
                mode=BondMode.BALANCE_XOR if each.lacp_mode == "off" else BondMode.LACP,
            )
            for each in hardware.aggregations
            if each.macs
        ),
    )
    links = {mac: link.name for mac in names if (link := link_of(mac, layout))}
    providers = {tag: links[nic.key] for nic in hardware.nics for tag in nic.nic_tags_provided}
    providers |= {
        tag: each.name for each in hardware.aggregations if each.macs for tag in each.nic_tags_provided
    }

    plumbed = []
    for nic in hardware.nics:
        name = links.get(nic.key) or providers.get(nic.nic_tag or "")
        if (address := networks.address_of(nic)) and name:
            is_untagged = is_guest or address.network.tag.purpose == ADMIN
            vlan_id = 0 if is_untagged else address.network.vlan_id or 0
            plumbed.append(
                Plumbed(
                    name, address, vlan_id, default_route=is_guest and nic.document.get("primary") is True
                )
            )
    racks = [each.address.network.tag.rack_key for each in plumbed]
    rack = networks.topology.racks.get(next(filter(None, racks), ""))
    return Wiring(first.key, rack, layout, tuple(plumbed), networks.topology, owner)
