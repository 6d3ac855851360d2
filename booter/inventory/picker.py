"""Chooses addresses for one change, and sets none aside: a refused call must leave no trace."""

from itertools import islice

from booter.inventory.pool import Stocks
from booter.model.addresses import Ip, Mac
from booter.model.allocation import Spot, Want, no_such_network
from booter.model.refusal import Reason, Refusal
from booter.store.records import Kind, Row


class Picker:
    def __init__(self, stocks: Stocks, spot: Spot, now: float) -> None:
        self.rows: list[Row] = []
        self._stocks, self._spot, self._now = stocks, spot, now
        self._taken: set[Ip] = set()

    def pick(self, mac: Mac, want: Want, kind: Kind) -> list[Row] | Refusal:
        """All of them, or none."""
        stocks = self._stocks.matching(want, self._spot.rack)
        if not stocks:
            return no_such_network(want, self._spot)
        for stock in stocks:
            stock.catch_up(self._now)
        being_pinged = self._stocks.being_pinged
        spare = (
            (stock.network, ip)
            for is_contested in (False, True)
            for stock in sorted(stocks, key=lambda each: each.free < want.count)  # one subnet, if any will do
            for ip in stock.spare(mac)
            if ip not in self._taken and (being_pinged.get(ip, mac) != mac) == is_contested
        )
        chosen = list(islice(spare, want.count))
        if len(chosen) < want.count:
            networks = ", ".join(dict.fromkeys(str(stock.network) for stock in stocks))
            return Refusal(
                Reason.POOL_EXHAUSTED,
                f"{mac} needs {want}, but {networks} can give only {len(chosen)}; "
                "free some with 'booter release', or widen the ranges",
            )
        rows = [
            Row.on(network, ip, kind, mac, self._now) for network, ip in sorted(chosen, key=lambda p: p[1])
        ]
        self._taken.update(row.ip for row in rows)
        self.rows += rows
        return rows
