"""Holds a node's declared interfaces against its addresses: what is missing, and what goes where."""

from collections import defaultdict

from booter.inventory.local.holdings import Holdings, main_first
from booter.model.addresses import Mac
from booter.model.allocation import Plumbed, Spot, Want, Wiring
from booter.model.layout import Carried, Interface, link_of, with_boot_nic
from booter.model.nic_tag import ADMIN
from booter.store.records import BY_DHCP, Kind, Row


class Interfaces:
    """One placed node, as the rows stand."""

    def __init__(self, holdings: Holdings, mac: Mac, spot: Spot, *, has_moved: bool = False) -> None:
        site = holdings.site
        self.mac = site.macs_of(mac)[0]
        self.missing: list[Want] = []
        self._holdings, self.spot, self._topology = holdings, spot, site.topology
        self._boot = holdings.boot_row(mac)
        self._rows: list[Row] = []
        self.left_behind: list[Row] = []
        for row in sorted(holdings.of_node(mac), key=main_first):
            (self.left_behind if self._is_left_behind(row, has_moved) else self._rows).append(row)
        # A rack's or the site's layout is for machines, not for their guests and BMCs.
        is_machine = self._boot is not None and spot.host is None
        node = site.node_of(mac)
        self._layout = site.layout_of(mac, spot.rack) if is_machine else (node and node.layout) or ()
        self._carriers: dict[str, tuple[Interface, Carried]] = {}
        for interface in self._layout:
            for carried in interface.carries:
                self._carriers.setdefault(carried.purpose, (interface, carried))
        self._in_use = self._match()

    def unused(self) -> list[Row]:
        """What it owns beside its leases and has no use for, and the leases of its bond's other members."""
        return [
            row
            for row in self._rows
            if not self._is_used(row) and (row.kind not in BY_DHCP or self._is_members(row))
        ]

    def wiring(self) -> Wiring:
        layout = with_boot_nic(self._layout, self.mac)
        pinned = {row.tag.purpose for row in self._rows if row.kind is Kind.PIN and self._is_here(row)}
        plumbed = []
        for row in filter(self._is_used, self._rows):
            if (address := self._holdings.address(row)) is None or row.mac is None:
                continue
            purpose = address.network.tag.purpose
            if row.kind is Kind.LEASE and row.mac == self.mac and purpose in pinned:
                continue
            link = link_of(row.mac, layout)
            assert link, "each of a node's MACs is an interface's"
            if row.mac == self.mac and not link.carried(purpose) and purpose in self._carriers:
                link = self._carriers[purpose][0]
            carried = link.carried(purpose)
            # Firmware boots untagged, and a guest's VLAN ends at its host.
            is_untagged = purpose == ADMIN or self.spot.host or (row.is_booted_on and not carried)
            vlan_id = 0 if is_untagged else address.network.vlan_id or 0
            if carried and carried.vlan_id is not None:
                vlan_id = carried.vlan_id
            plumbed.append(Plumbed(link.name, address, vlan_id, bool(carried and carried.default_route)))
        return Wiring(self.mac, self.spot.rack, layout, tuple(plumbed), self._topology)

    def _is_left_behind(self, row: Row, has_moved: bool) -> bool:
        """Judged by the tags that were stored too, so that no slip in the site file frees an address."""
        return (
            row.kind is Kind.INTERFACE
            and self._boot is not None
            and (row.tag.rack_key != self._boot.tag.rack_key if row.tag.rack_key else has_moved)
            and not self._topology.works_in(self._holdings.tag_of(row), self.spot.rack)
        )

    def _is_used(self, row: Row) -> bool:
        is_surplus = row.kind is Kind.INTERFACE and row.ip not in self._in_use
        return self._is_here(row) and not is_surplus and not self._is_members(row)

    def _is_members(self, row: Row) -> bool:
        """A lease from before its NIC was bonded with the node's own."""
        return row.kind in BY_DHCP and row.mac is not None and self._holdings.site.lead(row.mac) != row.mac

    def _is_here(self, row: Row) -> bool:
        """A site-wide address stays good when its rack is given a network of its own."""
        return self._holdings.tag_of(row).rack_key in (None, self.spot.rack_key)

    def _match(self) -> set[int]:
        """Fills `missing`. Returns the addresses that a declared network uses."""
        held: defaultdict[tuple[str, int], list[Row]] = defaultdict(list)
        for row in self._rows:
            if (address := self._holdings.address(row)) and self._is_here(row):
                held[address.network.tag.purpose, address.network.family].append(row)
        in_use: set[int] = set()
        for purpose, (_, carried) in self._carriers.items():
            for family in self._families(carried):
                rows = held[purpose, family]
                by_dhcp = (purpose, family) == (ADMIN, 4) or any(
                    row.is_booted_on and row.kind is not Kind.INTERFACE for row in rows
                )
                count = max(carried.count - by_dhcp, 0)
                own = [row.ip for row in rows if row.kind is Kind.INTERFACE][:count]
                in_use.update(own)
                if len(own) < count:
                    self.missing.append(Want(purpose, count - len(own), family, carried.tag))
        return in_use

    def _families(self, carried: Carried) -> list[int]:
        if carried.family:
            return [carried.family]
        networks = self._topology.networks_for(carried.purpose, self.spot.rack)
        return sorted({each.family for each in networks if each.has_range(carried.tag)}) or [4]
