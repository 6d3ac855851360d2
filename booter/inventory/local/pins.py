"""Works out which rows must change for the database to hold the site file's pins."""

from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from booter.inventory.local.rows import OWNED, Kind, Row
from booter.model.addresses import Ip, Mac
from booter.model.site import Site


def pin_changes(
    site: Site, rows: Mapping[Ip, Row], rows_of: Callable[[Mac], list[Row]], now: float
) -> Iterator[list[Row]]:
    """One change per MAC. None takes an address from its holder."""
    macs = {node.mac for node in site.pins.values()}
    macs |= {row.mac for row in rows.values() if row.kind is Kind.PIN and row.mac}
    for mac in macs:
        pin = new_pin(site, mac, rows, now)
        change = []
        for row in rows_of(mac):
            if row.kind not in (Kind.LEASE, Kind.PIN) or (pin and row.ip == pin.ip):
                continue
            if pin and row.subnet == pin.subnet:
                change.append(replace(row, kind=Kind.RETIRED, at=now))
            elif row.kind is Kind.PIN and not is_pinned(site, row):
                change.append(replace(row, kind=Kind.LEASE, at=now))
        if pin:
            change.append(pin)  # last, since the MAC may have only one DHCP address in the subnet
        if change:
            yield change


def is_pinned(site: Site, row: Row) -> bool:
    node = site.pins.get(row.ip)
    return node is not None and node.mac == row.mac


def waiting_pins(site: Site, rows: Mapping[Ip, Row]) -> Iterator[str]:
    for ip, node in site.pins.items():
        row = rows.get(ip)
        if row and row.kind in OWNED and row.mac != node.mac:
            yield (
                f"the pin of {node.hostname} on {ip} is waiting, since {row.mac} has that address; "
                f"run 'booter release {row.mac} --address {ip}'"
            )


def new_pin(site: Site, mac: Mac, rows: Mapping[Ip, Row], now: float) -> Row | None:
    """The row for a NIC's pin, if it is not stored yet and nobody else holds its address."""
    node = site.nodes.get(mac)
    if node is None or node.pin is None or (network := site.topology.network_at(node.pin)) is None:
        return None
    row = rows.get(node.pin)
    if row and row.kind in OWNED and (row.mac != mac or row.kind is Kind.PIN):
        return None
    return Row.on(network, node.pin, Kind.PIN, mac, now)
