"""Pings a free address before it is given out, and keeps it out if something answers."""

import asyncio
from collections.abc import Callable, Collection

from cachetools import TTLCache

from booter.inventory.local.holdings import Holdings
from booter.inventory.local.rows import Row
from booter.inventory.local.stock import OFFER_SECONDS
from booter.inventory.protocol import InventoryUnavailable
from booter.model.addresses import Ip, Mac
from booter.ping import CannotPing, Pinger

MAX_SILENCES = 65_536

_OR_TURN_OFF = "or set leases.ping_check = false"


class PingCheck:
    def __init__(
        self, holdings: Callable[[], Holdings], pinger: Pinger | None, clock: Callable[[], float]
    ) -> None:
        """Without a `pinger` the check is off, whatever the site file says."""
        self._holdings = holdings
        self._pinger = pinger
        self._clock = clock
        # Each has the address's row at the time, since a silence says nothing about a later holder.
        self._silences = TTLCache[tuple[Mac, Ip], Row | None](MAX_SILENCES, OFFER_SECONDS, clock)

    @property
    def _active_pinger(self) -> Pinger | None:
        return self._pinger if self._holdings().site.leases.ping_check else None

    @property
    def is_on(self) -> bool:
        return self._active_pinger is not None

    def warnings(self) -> list[str]:
        """Says so if the check is on and booter cannot ping."""
        try:
            if pinger := self._active_pinger:
                pinger.open()
        except CannotPing as error:
            return [f"no new address is given out, since {error}, {_OR_TURN_OFF}"]
        return []

    def close(self) -> None:
        if self._pinger:
            self._pinger.close()

    async def answers(self, ip: Ip) -> bool:
        """Pings an address, unless the check is off. Raises InventoryUnavailable if it cannot."""
        try:
            return (pinger := self._active_pinger) is not None and await pinger.answers(ip)
        except CannotPing as error:
            raise InventoryUnavailable(f"{error}, {_OR_TURN_OFF}") from error

    def is_cleared(self, mac: Mac, ip: Ip) -> bool:
        """Says whether `mac` may be given this free address without another ping."""
        if not self.is_on:
            return True
        return self._silences.get((mac, ip), False) is self._holdings().ledger.rows.get(ip)

    async def clear(self, mac: Mac, ip: Ip) -> bool:
        """Pings a free address for `mac`, and returns `is_cleared`. One that answers is set aside."""
        if self.is_cleared(mac, ip):
            return True
        ledger = self._holdings().ledger
        row = ledger.rows.get(ip)
        is_answered = await self.answers(ip)
        await ledger.settle(ip)
        if ledger.rows.get(ip) is not row:  # It has changed hands, so the answer may be its new holder's.
            return False
        if not is_answered:
            self._silences[mac, ip] = row
        elif stock := self._holdings().stocks.at(ip):
            stock.set_aside(ip, self._clock())
        return not is_answered

    async def clear_all(self, mac: Mac, ips: Collection[Ip]) -> None:
        """Pings them all at once. Meanwhile others pick other addresses, so as not to wait in turn."""
        being_pinged = self._holdings().stocks.being_pinged
        being_pinged.update(dict.fromkeys(ips, mac))
        try:
            await asyncio.gather(*(self.clear(mac, ip) for ip in ips))
        finally:
            for ip in ips:
                being_pinged.pop(ip, None)
