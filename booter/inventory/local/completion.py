"""Gives placed nodes what they have declared or deferred, and takes back what they have left behind."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from booter.inventory.local.holdings import Holdings, PlannedHoldings
from booter.inventory.local.interfaces import Interfaces
from booter.inventory.local.picker import Picker
from booter.inventory.local.ping_check import PingCheck
from booter.inventory.local.plans import Plan, carry_out
from booter.model.addresses import Mac
from booter.model.node import is_vacancy
from booter.model.refusal import Refusal
from booter.store.errors import InventoryUnavailable
from booter.store.records import OWNED, Kind, Nic, Row
from booter.turns import in_turns


class Completion:
    def __init__(
        self, holdings: Callable[[], Holdings], pings: PingCheck, clock: Callable[[], float]
    ) -> None:
        self._holdings = holdings
        self._pings = pings
        self._clock = clock
        self._in_background: dict[Mac, asyncio.Task[None]] = {}

    async def complete(self, mac: Mac, *, has_moved: bool = False) -> list[Refusal]:
        """As far as there is room. Returns why the rest is missing, the declared networks first."""
        declared = partial(self._plan_declared, mac, has_moved)
        problems = await carry_out(self._holdings, mac, declared, self._pings)
        for nic in _waiting(self._holdings(), mac):
            problems += await carry_out(self._holdings, nic, partial(self._plan_deferred, nic), self._pings)
        return problems

    def plan_beside(self, mac: Mac, node_mac: Mac, changed: Sequence[Row]) -> Plan[list[Refusal]]:
        """Plans a NIC's declared addresses for the commit that stores `changed`.

        That commit may also make the NIC a node, which the site knows by `node_mac` until then.
        """
        holdings = self._holdings()
        rows = {row.ip: row for row in (*holdings.ledger.rows_of(mac), *changed)}
        own = [replace(row, mac=node_mac) for row in rows.values() if row.mac == mac and row.kind in OWNED]
        planned = PlannedHoldings(holdings, node_mac, own)
        before, after = holdings.boot_row(mac), planned.boot_row(node_mac)
        has_moved = before is None or before.tag.rack_key != (after or before).tag.rack_key
        plan = self._plan_declared(node_mac, has_moved, planned)
        owned = [replace(row, mac=mac) if row.mac == node_mac else row for row in plan.rows]
        return Plan(plan.result, owned, picked=plan.picked)

    async def complete_without_waiting(self, mac: Mac) -> None:
        """Does the same for a known node. If that may take a ping, it goes on in the background."""
        node = _interfaces(holdings := self._holdings(), mac)
        if not (self._pings.is_on and node and (node.missing or _waiting(holdings, mac))):
            await self.complete(mac)
        elif mac not in self._in_background:
            self._in_background[mac] = asyncio.create_task(self._complete_quietly(mac))

    async def _complete_quietly(self, mac: Mac) -> None:
        try:
            with suppress(InventoryUnavailable):  # Its documents will say what is missing.
                await self.complete(mac)
        finally:
            del self._in_background[mac]

    def close(self) -> None:
        for task in self._in_background.values():
            task.cancel()

    async def evict(self, mac: Mac) -> None:
        """It has lost its admin address, so what it had for its interfaces goes too."""

        def plan(holdings: Holdings) -> Plan[None]:
            rows = [] if holdings.boot_row(mac) else holdings.of_node(mac)
            return Plan(None, [row.disowned(self._clock()) for row in rows if row.kind is Kind.INTERFACE])

        await carry_out(self._holdings, mac, plan)

    async def complete_all(self) -> list[str]:
        """Returns warnings."""
        holdings, warnings = self._holdings(), list[str]()
        site, ledger = holdings.site, holdings.ledger
        macs = {mac for mac, nic in ledger.nics.items() if nic.deferred or site.node_of(mac)}
        macs |= {
            row.mac
            for row in ledger.rows.values()
            if row.mac and (row.kind is Kind.INTERFACE or (site.layouts and row.is_booted_on))
        }
        async for some in in_turns(sorted({site.macs_of(mac)[0] for mac in macs})):
            due = []
            for mac in some:
                node = _interfaces(holdings, mac)
                if node and (node.missing or node.left_behind or _waiting(holdings, mac)):
                    due.append(mac)
                elif not is_vacancy(mac):
                    warnings += _unused(holdings, mac, node)
            try:
                await asyncio.gather(
                    *(self.evict(mac) for mac in some if is_vacancy(mac) and not site.node_of(mac))
                )
                results = await asyncio.gather(*map(self.complete, due))
            except InventoryUnavailable as error:
                return [f"declared networks have no addresses until those can be stored: {error}"]
            for mac, problems in zip(due, results, strict=True):
                warnings += [each.message for each in problems]
                warnings += _unused(holdings, mac, _interfaces(holdings, mac))
        return warnings

    def _plan_declared(self, mac: Mac, has_moved: bool, holdings: Holdings) -> Plan[list[Refusal]]:
        if (node := _interfaces(holdings, mac, has_moved=has_moved)) is None:
            return Plan([])
        picker = Picker(holdings.stocks, node.spot, now := self._clock())
        picks = [picker.pick(node.mac, want, Kind.INTERFACE) for want in node.missing]
        freed = [row.disowned(now) for row in node.left_behind]
        problems = [pick for pick in picks if isinstance(pick, Refusal)]
        return Plan(problems, [*freed, *picker.rows], picked=picker.rows)

    def _plan_deferred(self, mac: Mac, holdings: Holdings) -> Plan[list[Refusal]]:
        if (spot := holdings.spot_of(mac)) is None:
            return Plan([])
        picker, nic = Picker(holdings.stocks, spot, self._clock()), holdings.ledger.nics.get(mac) or Nic(mac)
        picks = [(each, picker.pick(mac, each.want, Kind.ALLOCATED)) for each in nic.deferred]
        filled = [(order, rows) for order, rows in picks if not isinstance(rows, Refusal)]
        problems = [each for _, each in picks if isinstance(each, Refusal)]
        return Plan(problems, picker.rows, [nic.placed(spot, filled)] if filled else [], picker.rows)


def _interfaces(holdings: Holdings, mac: Mac, *, has_moved: bool = False) -> Interfaces | None:
    spot = holdings.spot_of(mac)
    return Interfaces(holdings, mac, spot, has_moved=has_moved) if spot else None


def _waiting(holdings: Holdings, mac: Mac) -> list[Mac]:
    nics = holdings.ledger.nics
    return [each for each in holdings.site.macs_of(mac) if each in nics and nics[each].deferred]


def _unused(holdings: Holdings, mac: Mac, node: Interfaces | None) -> Iterator[str]:
    rows: list[Row] = node.unused() if node else holdings.of_node(mac)
    for row in rows:
        if holdings.address(row):
            where = f"in {node.spot}" if node else "without an admin address"
            yield (
                f"{mac} has no use for {row.ip} ({row.nic_tag}) {where}, so it is kept but left out of its "
                f"documents; run 'booter release {row.mac} --address {row.ip}'"
            )
