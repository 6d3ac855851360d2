"""A node's interfaces, and the networks that each carries."""

from dataclasses import dataclass, replace
from enum import StrEnum

from booter.model.addresses import Mac
from booter.model.nic_tag import ADMIN

# Fuel's name for the tenants' networks, which pass through a host without giving it an address.
TENANT_TRUNK = "private"
MAX_NAME = 15  # Linux's limit for an interface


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
    count: int = 1  # addresses of each family, of which a lease is one
    family: int | None = None  # None takes each that the rack has
    tag: str | None = None
    vlan_id: int | None = None  # in place of the network's; 0 is untagged
    default_route: bool = False


@dataclass(frozen=True, slots=True)
class Interface:
    name: str
    mac: Mac | None = None
    members: tuple[str, ...] = ()  # of a bond
    mode: BondMode = BondMode.ACTIVE_BACKUP  # the one mode that needs nothing of the switch
    mtu: int | None = None
    carries: tuple[CarriedNetwork, ...] = ()
    is_named: bool = True  # false when booter made the name up, so that only the MAC finds the NIC

    def carried(self, purpose: str) -> CarriedNetwork | None:
        return next((each for each in self.carries if each.purpose == purpose), None)


Layout = tuple[Interface, ...]


def link_of(mac: Mac, layout: Layout) -> Interface | None:
    """The interface that has this NIC's addresses: its bond, or else itself."""
    own = next((each for each in layout if each.mac == mac), None)
    return own and next((each for each in layout if own.name in each.members), own)


def with_boot_nic(layout: Layout, mac: Mac) -> Layout:
    """Unless an interface has the node's MAC, it is that of the first NIC under admin that has none."""
    if link_of(mac, layout):
        return layout
    by_name = {each.name: each for each in layout}
    for link in layout:
        for name in (link.members or (link.name,)) if link.carried(ADMIN) else ():
            if (nic := by_name.get(name)) and not nic.mac:
                return tuple(replace(each, mac=mac) if each is nic else each for each in layout)
    name = next(name for number in range(len(layout) + 1) if (name := f"eth{number}") not in by_name)
    return (Interface(name, mac, is_named=False), *layout)
