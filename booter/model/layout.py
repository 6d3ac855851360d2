"""A node's interfaces, and the networks that each carries."""

from dataclasses import dataclass, replace
from enum import StrEnum

from booter.model.addresses import Mac
from booter.model.nic_tag import ADMIN

# Fuel's name for the tenants' networks, which pass through a host without giving it an address.
TENANT_TRUNK = "private"
MAX_NAME = 15  # This is Linux's limit for an interface's name.


class BondMode(StrEnum):
    LACP = "802.3ad"
    ACTIVE_BACKUP = "active-backup"
    BALANCE_RR = "balance-rr"
    BALANCE_XOR = "balance-xor"
    BALANCE_TLB = "balance-tlb"
    BALANCE_ALB = "balance-alb"
    BROADCAST = "broadcast"


@dataclass(frozen=True, slots=True)
class CarriedNetwork:
    """One purpose on one interface."""

    purpose: str
    count: int = 1  # It has this many addresses of each family, counting its lease.
    family: int | None = None  # None means every family that the rack has.
    tag: str | None = None
    vlan_id: int | None = None  # It overrides the network's VLAN, and 0 means untagged.
    default_route: bool = False


@dataclass(frozen=True, slots=True)
class Interface:
    """A NIC or a bond, with the networks that it carries."""

    name: str
    mac: Mac | None = None
    members: tuple[str, ...] = ()  # Only a bond has members.
    mode: BondMode = BondMode.ACTIVE_BACKUP  # This is the one mode that needs nothing of the switch.
    mtu: int | None = None
    carries: tuple[CarriedNetwork, ...] = ()
    is_named: bool = True  # If booter made the name up, only the MAC finds the NIC.

    def carried(self, purpose: str) -> CarriedNetwork | None:
        """Returns its network of that purpose, if it carries one."""
        return next((network for network in self.carries if network.purpose == purpose), None)


Layout = tuple[Interface, ...]


def link_of(mac: Mac, layout: Layout) -> Interface | None:
    """Returns the interface that has this NIC's addresses: its bond, or else the NIC itself."""
    own = next((nic for nic in layout if nic.mac == mac), None)
    return own and next((bond for bond in layout if own.name in bond.members), own)


def with_boot_nic(layout: Layout, mac: Mac) -> Layout:
    """Makes sure that an interface has the node's MAC.

    If none does, the first NIC under the admin network that has no MAC gets it. Failing that, one is added.
    """
    if link_of(mac, layout):
        return layout
    by_name = {interface.name: interface for interface in layout}
    for link in layout:
        if not link.carried(ADMIN):
            continue
        for name in link.members or (link.name,):
            if (nic := by_name.get(name)) and not nic.mac:
                return tuple(
                    replace(interface, mac=mac) if interface is nic else interface for interface in layout
                )
    candidates = (f"eth{number}" for number in range(len(layout) + 1))
    name = next(candidate for candidate in candidates if candidate not in by_name)
    return (Interface(name, mac, is_named=False), *layout)
