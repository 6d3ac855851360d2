"""What the stored rows mean under one site: whose they are, whether they fit, and where a node is."""

from booter.inventory.local.ledger import Ledger
from booter.inventory.local.rows import BY_DHCP, OWNED, Kind, Row
from booter.inventory.local.stocks import Stocks
from booter.model.addresses import Mac
from booter.model.allocation import Address, Spot
from booter.model.network import Rack
from booter.model.nic_tag import ADMIN, NicTag
from booter.model.place import Assignment, Origin, Standing
from booter.model.site import Site

_STANDINGS = {Kind.PIN: Standing.PIN, Kind.RETIRED: Standing.RETIRED, Kind.DECLINED: Standing.DECLINED}
_ORIGINS = {Kind.ALLOCATED: Origin.ALLOCATED, Kind.INTERFACE: Origin.INTERFACE}


def main_first(row: Row) -> tuple[bool, bool, float, int]:
    """An order that renewals and restarts leave alone."""
    return not row.is_booted_on, row.kind is not Kind.INTERFACE, 0 if row.kind in BY_DHCP else row.at, row.ip


class Holdings:
    def __init__(self, site: Site, ledger: Ledger) -> None:
        self.site = site
        self.ledger = ledger
        self.stocks = Stocks(site, ledger.expected_rows())

    def assignment(self, mac: Mac, row: Row) -> Assignment:
        stock, origin = self.stocks.at(row.ip), _ORIGINS.get(row.kind, Origin.DHCP)
        is_booted_on = origin is Origin.DHCP or row.is_booted_on
        if stock is None:
            standing = Standing.DECLINED if row.kind is Kind.DECLINED else Standing.MISFIT
            return Assignment(mac, row.ip, row.tag, standing, origin=origin, is_booted_on=is_booted_on)
        tag = stock.network.tag
        if row.kind in _STANDINGS:
            standing = _STANDINGS[row.kind]
        elif row.ip not in stock.leasable:
            standing = Standing.MISFIT
        elif stock.gives_leases and (origin, tag.purpose) != (Origin.INTERFACE, ADMIN):
            standing = Standing.LEASE
        else:
            standing = Standing.MISFIT if origin is Origin.DHCP else Standing.STATIC
        return Assignment(mac, row.ip, tag, standing, origin=origin, is_booted_on=is_booted_on)

    def address(self, row: Row) -> Address | None:
        """None if it may not be used."""
        stock = self.stocks.at(row.ip)
        if stock is None or row.mac is None or row.kind not in OWNED:
            return None
        standing = self.assignment(row.mac, row).standing
        return None if standing in (Standing.MISFIT, Standing.RETIRED) else Address(row.ip, stock.network)

    def tag_of(self, row: Row) -> NicTag:
        network = self.site.topology.network_at(row.ip)
        return network.tag if network else row.tag

    def of_node(self, mac: Mac) -> list[Row]:
        """What all NICs of its node own."""
        return [
            row for each in self.site.macs_of(mac) for row in self.ledger.rows_of(each) if row.kind in OWNED
        ]

    def boot_row(self, mac: Mac) -> Row | None:
        """The admin address that says where a machine is. A lease outranks a pin not yet taken up."""
        main = self.site.macs_of(mac)[0]
        rows = [row for row in self.of_node(mac) if row.is_booted_on and self.tag_of(row).purpose == ADMIN]
        return min(rows, key=lambda row: (row.mac != main, row.kind is Kind.PIN), default=None)

    def spot_of(self, mac: Mac) -> Spot | None:
        nic, boot = self.ledger.nics.get(mac), self.boot_row(mac)
        rows = [row for row in self.of_node(mac) if row.kind is not Kind.INTERFACE]
        racks = [self.tag_of(row).rack for row in ([boot, *rows] if boot else rows)]
        if name := next(filter(None, [*racks, nic and nic.rack]), None):
            return Spot(self.site.topology.racks.get(name.lower()) or Rack(name), nic.host if nic else None)
        is_placed = (nic and nic.host) or any(row.is_booted_on for row in rows)
        return Spot(None, nic.host if nic else None) if is_placed else None
