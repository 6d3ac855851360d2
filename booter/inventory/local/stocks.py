"""Every network's stocks: one for its plain ranges, and one for each set of tags."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from booter.inventory.local.stock import Stock
from booter.inventory.protocol import Usage
from booter.model.addresses import Ip, Mac, Subnet
from booter.model.allocation import Want
from booter.model.network import Network, Rack
from booter.model.site import Site
from booter.store.records import Row


class Stocks:
    def __init__(self, site: Site, rows: Iterable[Row], withheld: Container[Ip]) -> None:
        self.site = site
        self.being_pinged: dict[Ip, Mac] = {}  # and for whom
        self.answered_for: set[Subnet] = set()  # where a router answers every ping
        reserved = defaultdict(list)
        for ip in site.reserved:
            if network := site.topology.network_at(ip):
                reserved[network.name].append(ip)
        self._by_network = {
            network.name: [
                Stock(network, tags, reserved[network.name], site.pins, withheld)
                for tags in dict.fromkeys([frozenset[str](), *(span.tags for span in network.ranges)])
            ]
            for network in site.networks
        }
        for ip in site.pins:
            self.shelve(ip, None)
        for row in sorted(rows, key=lambda row: row.at):
            self.shelve(row.ip, row)

    def at(self, ip: Ip) -> Stock | None:
        """An address outside every range counts with the plain ones."""
        if (network := self.site.topology.network_at(ip)) is None:
            return None
        stocks = self._by_network[network.name]
        if len(stocks) == 1:
            return stocks[0]
        return next((stock for stock in stocks[1:] if ip in stock.leasable), stocks[0])

    def shelve(self, ip: Ip, row: Row | None) -> None:
        if stock := self.at(ip):
            stock.shelve(ip, row)

    def carry_over(self, earlier: "Stocks") -> None:
        """Keep out what answered a ping before the site was reloaded, unless the check is off now."""
        if not self.site.leases.ping_check:
            return
        self.answered_for = earlier.answered_for
        stocks = [stock for of_network in earlier._by_network.values() for stock in of_network]
        answers = [(at, ip) for stock in stocks for ip, at in stock.answering.items()]
        for at, ip in sorted(answers):
            if stock := self.at(ip):
                stock.set_aside(ip, at)

    def note_router(self, network: Network) -> None:
        """A router answers every ping there, so the answers so far were no sign of a host."""
        self.answered_for.add(network.subnet)
        for stock in self._by_network.get(network.name, ()):
            for ip in list(stock.answering):
                stock.take_back(ip)

    def plain(self, networks: Sequence[Network]) -> list[Stock]:
        return [self._by_network[each.name][0] for each in networks if each.name in self._by_network]

    def matching(self, want: Want, rack: Rack | None) -> list[Stock]:
        return [
            stock
            for network in self.site.topology.networks_for(want.purpose, rack)
            if network.family == want.family and network.has_range(want.tag)
            for stock in self._by_network[network.name]
            if (want.tag in stock.tags if want.tag else not stock.tags)
        ]

    def has_room(self, wanted: Mapping[Want, int], rack: Rack | None) -> bool:
        """`wanted` has the number for each kind of address. One with two tags counts for only one."""
        left: dict[Stock, int] = {}
        for want, missing in wanted.items():
            for stock in self.matching(want, rack):
                taken = min(left.setdefault(stock, stock.free), missing)
                left[stock] -= taken
                missing -= taken
            if missing:
                return False
        return True

    def usage(self, now: float) -> dict[str, Usage]:
        usage = {}
        for name, stocks in self._by_network.items():
            tagged = dict[str, int]()
            for stock in stocks:
                stock.catch_up(now)
                for tag in stock.tags:
                    tagged[tag] = tagged.get(tag, 0) + stock.free
            usage[name] = Usage(
                stocks[0].free,
                sum(stock.used for stock in stocks),
                tagged,
                answering=sum(len(stock.answering) for stock in stocks),
                answers_every_ping=stocks[0].network.subnet in self.answered_for,
            )
        return usage
