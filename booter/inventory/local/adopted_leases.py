"""The rows that an import adds, and why an entry can have none. No I/O."""

from booter.inventory.local.holdings import Holdings
from booter.inventory.local.stock import DECLINE_SECONDS
from booter.model.addresses import NO_NICS, Ip, Mac
from booter.model.importing import Entry
from booter.model.network import Network
from booter.model.node import is_vacancy
from booter.model.place import Place, held_back
from booter.store.records import OWNED, Kind, Row


class AdoptedLeases:
    def __init__(self, holdings: Holdings, now: float) -> None:
        self.rows: list[Row] = []
        self.present = 0
        self.macs: dict[Mac, int] = {}  # those that get a row, each with how many it had
        self._holdings, self._site, self._ledger = holdings, holdings.site, holdings.ledger
        self._now = now
        self._replaced: list[Row | None] = []  # by each of `rows`
        self._by_ip: dict[Ip, Entry] = {}
        self._by_purpose: dict[str, dict[Mac, Entry]] = {}
        self._labels: dict[str, tuple[str, str]] = {}  # so that a network's rows share their text

    def take(self, entry: Entry, ip: Ip, network: Network) -> str | None:
        """Returns the conflict, if it has one."""
        if entry.mac in NO_NICS or is_vacancy(entry.mac):
            return f"no NIC has the address {entry.mac}"
        mac, row = self._site.lead(entry.mac), self._ledger.rows.get(ip)
        if problem := self._repeated(entry, mac, ip, network.tag.purpose):
            return problem
        pinned = self._site.pins.get(ip)
        if row.mac == mac if row and row.kind in OWNED else pinned and pinned.mac == mac:
            self.present += 1
            return None
        held = self._ledger.rows_of(mac)
        if problem := self._taken(ip, row) or self._unfit(ip, network) or self._has_other(mac, held, network):
            return problem
        if network.name not in self._labels:
            self._labels[network.name] = str(network.subnet), str(network.tag)
        expires = self._now + self._site.leases.seconds  # it counts as ACKed
        self.rows.append(Row(ip, Kind.LEASE, mac, *self._labels[network.name], self._now, expires))
        self._replaced.append(row)
        self.macs.setdefault(mac, len(held))
        return None

    def still_hold(self) -> bool:
        """Whether nothing has happened since to the addresses to be added, or to their MACs."""
        ledger = self._ledger
        return [ledger.rows.get(row.ip) for row in self.rows] == self._replaced and all(
            len(ledger.rows_of(mac)) == count for mac, count in self.macs.items()
        )

    def _repeated(self, entry: Entry, mac: Mac, ip: Ip, purpose: str) -> str | None:
        if (first := self._by_ip.setdefault(ip, entry)) is not entry:
            return f"{ip} is given twice: line {first.line} gives it to {first.mac}; keep one"
        if (first := self._by_purpose.setdefault(purpose, {}).setdefault(mac, entry)) is not entry:
            return f"{mac} is given two {purpose} addresses: line {first.line} has {first.ip}; keep one"
        return None

    def _taken(self, ip: Ip, row: Row | None) -> str | None:
        if ip in self._site.reserved:
            return f"{ip} is {self._site.reserved[ip]}; correct the entry or the site file"
        if node := self._site.pins.get(ip):
            if is_vacancy(node.mac):
                return (
                    f"{ip} is pinned to {node.hostname}, which has no machine yet; "
                    f"if this is the one, run 'booter replace {node.hostname} MAC' first"
                )
            return f"{ip} is pinned to {node.hostname} ({node.mac}); correct the entry or the site file"
        if row is None:
            return None
        if row.kind in OWNED:
            return f"{ip} is held by {row.mac}; to free it, run 'booter release {row.mac} --address {ip}'"
        if row.kind is Kind.EQUIPMENT:
            return f"{ip} has been seen in use by a relay or a head node; remove the entry"
        if ip in self._ledger.withheld:
            return f"{ip} was freed, but a head node has yet to hear of that; see 'booter heads'"
        if row.kind is Kind.DECLINED and self._now < row.at + DECLINE_SECONDS:
            return f"{ip} is set aside for an hour, since a node found it in use; try again after that"
        return None

    def _unfit(self, ip: Ip, network: Network) -> str | None:
        if not (network.dhcp and ip.is_v4):
            return f"{ip} is in {network}, which gives no leases; set its dhcp = true, or remove the entry"
        stock = self._holdings.stocks.at(ip)
        if stock is None or stock.tags or ip not in stock.leasable:
            return (
                f"{ip} is outside the ranges that {network} leases from; "
                "widen them, or declare a node with this mac and ip in the site file"
            )
        return None

    def _has_other(self, mac: Mac, held: list[Row], network: Network) -> str | None:
        for row in held:
            if row.kind in OWNED and self._holdings.tag_of(row).purpose == network.tag.purpose:
                if row.kind is Kind.PIN:
                    return f"{mac} is pinned to {row.ip}; correct the entry or the site file"
                return (
                    f"{mac} already has {row.ip}; to free it, run 'booter release {mac} --address {row.ip}'"
                )
        if not held:
            return None
        topology = self._site.topology
        place = Place((network,), topology.rack_of(network), "import")
        refusal = held_back([self._holdings.assignment(mac, row) for row in held], place, topology)
        return f"{mac}: {refusal.message}" if refusal else None
