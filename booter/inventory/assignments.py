"""What the stored rows mean under one site: whose they are, whether they fit, and where a node is."""

from collections.abc import Sequence

from msgspec.structs import replace

from booter.inventory.lease_clock import Watch
from booter.inventory.pool import Stock, Stocks
from booter.model.addresses import Mac
from booter.model.allocation import Address, Spot
from booter.model.lease import Assignment, Origin, Standing
from booter.model.network import Rack
from booter.model.nic_tag import ADMIN, NicTag
from booter.model.site import Site
from booter.store.ledger import Ledger
from booter.store.records import OWNED, Kind, Row

_STANDINGS = {Kind.PIN: Standing.PIN, Kind.RETIRED: Standing.RETIRED, Kind.DECLINED: Standing.DECLINED}
_GOOD = (Standing.LEASE, Standing.PIN, Standing.STATIC)
_ORIGINS = {Kind.ALLOCATED: Origin.ALLOCATED, Kind.INTERFACE: Origin.INTERFACE}


def main_first(row: Row) -> tuple[bool, bool, float, int]:
    """An order that renewals and restarts leave alone."""
    since = 0 if row.kind in (Kind.LEASE, Kind.PIN) else row.at
    return not row.is_booted_on, row.kind is not Kind.INTERFACE, since, row.ip


class Holdings:
    def __init__(self, site: Site, ledger: Ledger, watch: Watch) -> None:
        self.site = site
        self.ledger = ledger
        self.stocks = Stocks(site, ledger.expected_rows(), ledger.withheld)
        self._watch = watch

    @property
    def listened_until(self) -> float:
        """The moment up to which no renewal can have been missed, here or by another head."""
        return min(self._watch.listened_until(self.site.leases), self.ledger.horizon)

    def assignment(self, mac: Mac, row: Row) -> Assignment:
        stock = self.stocks.at(row.ip)
        tag, origin = stock.network.tag if stock else row.tag, _ORIGINS.get(row.kind, Origin.DHCP)
        return Assignment(
            mac,
            row.ip,
            tag,
            self._standing_of(row, stock),
            origin=origin,
            was_acked=row.expires > 0,
            expires=row.expires,
        )

    def known(self, mac: Mac) -> list[Assignment]:
        """Returns a NIC's addresses, and those allocated to its node's other NICs, which tie it to a rack."""
        rows = self.ledger.rows_of(mac)
        assigned = [self.assignment(mac, row) for row in (sorted(rows, key=main_first) if rows[1:] else rows)]
        for other in self.site.macs_of(mac):
            if other != mac:
                allocated = [row for row in self.ledger.rows_of(other) if row.kind is Kind.ALLOCATED]
                assigned += [
                    replace(self.assignment(other, row), standing=Standing.STATIC) for row in allocated
                ]
        return assigned

    def _standing_of(self, row: Row, stock: Stock | None) -> Standing:
        """Judges a row. One that was retired with no pin to replace it is a misfit until it fits again."""
        if (
            row.kind is Kind.RETIRED
            and row.mac
            and stock
            and not (stock.gives_leases and row.ip in stock.leasable)
        ):
            is_pinned = any(other.kind is Kind.PIN for other in self.ledger.rows_of(row.mac))
            return Standing.RETIRED if is_pinned else Standing.MISFIT
        return _standing(row, stock)

    def address(self, row: Row) -> Address | None:
        """None if it may not be used."""
        stock = self.stocks.at(row.ip)
        return Address(row.ip, stock.network) if stock and _standing(row, stock) in _GOOD else None

    def is_misfit(self, row: Row) -> bool:
        return self._standing_of(row, self.stocks.at(row.ip)) is Standing.MISFIT

    def tag_of(self, row: Row) -> NicTag:
        network = self.site.topology.network_at(row.ip)
        return network.tag if network else row.tag

    def of_node(self, mac: Mac) -> list[Row]:
        """What all NICs of its node own."""
        return [
            row for each in self.site.macs_of(mac) for row in self.ledger.rows_of(each) if row.kind in OWNED
        ]

    def boot_row(self, mac: Mac) -> Row | None:
        """The admin address that says where a machine is."""
        main = self.site.macs_of(mac)[0]
        rows = [row for row in self.of_node(mac) if row.is_booted_on and self.tag_of(row).purpose == ADMIN]
        return min(rows, key=lambda row: (row.mac != main, _place_rank(row)), default=None)

    def spot_of(self, mac: Mac) -> Spot | None:
        nic, boot = self.ledger.nics.get(mac), self.boot_row(mac)
        host, name = nic.host if nic else None, self.tag_of(boot).rack if boot else None
        if name is None:
            rows = [row for row in self.of_node(mac) if row.kind is not Kind.INTERFACE]
            told = nic.rack if nic and not boot else None
            name = next(filter(None, [*(self.tag_of(row).rack for row in rows), told]), None)
            if name is None:
                return Spot(None, host) if host or any(row.is_booted_on for row in rows) else None
        return Spot(self.site.topology.racks.get(name.lower()) or Rack(name), host)


class PlannedHoldings(Holdings):
    """The same, with one NIC's rows as a commit that is being planned will leave them."""

    def __init__(self, holdings: Holdings, mac: Mac, rows: Sequence[Row]) -> None:
        self.site, self.ledger, self.stocks = holdings.site, holdings.ledger, holdings.stocks
        self._mac, self._rows = mac, rows

    def of_node(self, mac: Mac) -> list[Row]:
        return [*self._rows, *(row for row in super().of_node(mac) if row.mac != self._mac)]


def _place_rank(row: Row) -> tuple[int, float]:
    """A node is on its lease until it takes up its pin, but not on a former pin that it never took.

    Of two addresses that it has been ACKed, it is on the later.
    """
    return (1 if row.kind is Kind.PIN else 0 if row.expires else 2), -row.expires


def _standing(row: Row, stock: Stock | None) -> Standing:
    if row.kind is Kind.DECLINED or (stock and row.kind in _STANDINGS):
        return _STANDINGS[row.kind]
    if stock is None or row.ip not in stock.leasable:
        return Standing.MISFIT
    if stock.gives_leases and not (row.kind is Kind.INTERFACE and stock.network.tag.purpose == ADMIN):
        return Standing.LEASE
    return Standing.STATIC if row.kind in _ORIGINS else Standing.MISFIT
