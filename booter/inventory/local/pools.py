"""Addresses that DHCP does not ask for: allocated, deferred and declared. See docs/allocating.md."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from booter.inventory.local.holdings import Holdings, main_first
from booter.inventory.local.interfaces import Interfaces
from booter.inventory.local.picker import Picker
from booter.inventory.local.rows import Kind, Nic, Order, Row
from booter.inventory.protocol import Guest, InventoryUnavailable, Usage
from booter.model.addresses import Ip, Mac
from booter.model.allocation import MAX_PER_NIC, Grant, Spot, Want, Wiring, no_host, segment_mismatch
from booter.model.network import Rack
from booter.model.refusal import Reason, Refusal
from booter.model.topology import Topology

T = TypeVar("T")

MAX_NICS = 1_000_000
MAX_ORDERS = 256  # on one NIC: those that are deferred, or have a key
NODES_AT_ONCE = 250  # between turns of the loop, which DHCP is waiting for


class _Plan(Struct, Generic[T], frozen=True):
    result: T
    rows: Sequence[Row] = ()
    nic: Nic | None = None


class LocalPools:
    def __init__(self, holdings: Callable[[], Holdings], clock: Callable[[], float]) -> None:
        self._holdings = holdings
        self._clock = clock

    async def topology(self) -> Topology:
        return self._holdings().site.topology

    async def census(self, purpose: str) -> tuple[Topology, Mapping[str, Usage]]:
        holdings = self._holdings()
        return holdings.site.topology, holdings.stocks.usage(self._clock())

    def guests(self) -> Mapping[Mac, Guest]:
        return self._holdings().ledger.nics

    async def allocate(
        self, mac: Mac, want: Want, where: Mac | Rack | None, key: str | None
    ) -> Grant | Refusal:
        def plan(holdings: Holdings) -> _Plan[Grant] | Refusal:
            nic = holdings.ledger.nics.get(mac) or Nic(mac)
            spot = _spot(holdings, mac, where) if where else holdings.spot_of(mac)
            if isinstance(spot, Refusal):
                return spot
            order = next((each for each in nic.orders if key and each.key == key), None)
            if order and order.want != want:
                message = f"the key {key!r} was used for {order.want}; give each request a key of its own"
                return Refusal(Reason.KEY_REUSED, message)
            if order and order.addresses:
                rows = [holdings.ledger.rows[Ip.parse(each)] for each in order.addresses]
                return _Plan(_grant(holdings, mac, holdings.spot_of(mac), rows))
            if order is None:
                nic = replace(nic, orders=(*nic.orders, order := Order(want, key)))
                if refusal := _over_limit(holdings, nic, is_kept=bool(key) or spot is None):
                    return refusal
            if spot is None:
                return _Plan(Grant(mac, None, ()), nic=nic)
            picker = Picker(holdings.stocks, spot, self._clock())
            due = [each for each in nic.deferred if each is order or where]
            if isinstance(filled := _fill(picker, nic, due), Refusal):
                return filled
            own = next(rows for each, rows in filled if each is order)
            return _Plan(_grant(holdings, mac, spot, own), picker.rows, nic.placed(spot, filled))

        return await self._transact(mac, plan)

    async def bind(self, mac: Mac, host: Mac) -> Grant | Refusal:
        def plan(holdings: Holdings) -> _Plan[Grant] | Refusal:
            if isinstance(nic := _nic_on_record(holdings, mac), Refusal):
                return nic
            if isinstance(spot := _spot(holdings, mac, host), Refusal):
                return spot
            picker = Picker(holdings.stocks, spot, self._clock())
            if isinstance(filled := _fill(picker, nic, nic.deferred), Refusal):
                return filled
            rows = sorted([*holdings.ledger.rows_of(mac), *picker.rows], key=main_first)
            return _Plan(_grant(holdings, mac, spot, rows), picker.rows, nic.placed(spot, filled))

        return await self._transact(mac, plan)

    async def racks_for(self, mac: Mac) -> Collection[str | None] | Refusal:
        await self._holdings().ledger.settle(mac)
        holdings, now = self._holdings(), self._clock()
        if isinstance(nic := _nic_on_record(holdings, mac), Refusal):
            return nic
        topology, deferred = holdings.site.topology, nic.deferred
        tags = {holdings.tag_of(row) for row in holdings.of_node(mac)}
        return {
            spot.rack_key
            for spot in map(Spot, [None, *topology.racks.values()])
            if all(topology.works_in(tag, spot.rack) for tag in tags)
            and Picker(holdings.stocks, spot, now).has_room(mac, [each.want for each in deferred])
        }

    async def wiring(self, mac: Mac) -> Wiring | Refusal:
        problems = await self.complete(mac)
        holdings = self._holdings()
        if (spot := holdings.spot_of(mac)) is None:
            message = f"{mac} has no address yet; it gets one when it boots, or with 'booter bind'"
            return Refusal(Reason.UNKNOWN_NODE, message)
        interfaces = Interfaces(holdings, mac, spot)
        if interfaces.missing and problems:
            return problems[0]
        if not (wiring := interfaces.wiring()).addresses:
            return Refusal(Reason.WRONG_ADDRESS, f"no address of {mac} fits the site file; restore its range")
        return wiring

    async def complete(self, mac: Mac, *, has_moved: bool = False) -> list[Refusal]:
        """Give a placed node what it has declared or deferred, as far as there is room. Returns the rest."""

        def plan(holdings: Holdings) -> _Plan[list[Refusal]]:
            if (spot := holdings.spot_of(mac)) is None:
                return _Plan([])
            now, node = self._clock(), Interfaces(holdings, mac, spot, has_moved=has_moved)
            freed = [row.disowned(now) for row in node.left_behind]
            picker = Picker(holdings.stocks, spot, now)
            picks = [picker.pick(node.mac, want, Kind.INTERFACE) for want in node.missing]
            nic = holdings.ledger.nics.get(mac) or Nic(mac)
            orders = [(each, picker.pick(mac, each.want, Kind.ALLOCATED)) for each in nic.deferred]
            filled = [(order, rows) for order, rows in orders if not isinstance(rows, Refusal)]
            problems = [each for each in (*picks, *(rows for _, rows in orders)) if isinstance(each, Refusal)]
            return _Plan(problems, [*freed, *picker.rows], nic.placed(spot, filled) if filled else None)

        problems = await self._transact(mac, plan)
        return [problems] if isinstance(problems, Refusal) else problems

    async def complete_all(self) -> list[str]:
        """Returns warnings."""
        holdings, warnings = self._holdings(), []
        site, ledger = holdings.site, holdings.ledger
        macs = {mac for mac, nic in ledger.nics.items() if nic.deferred}
        macs |= {
            site.macs_of(row.mac)[0]
            for row in ledger.rows.values()
            if row.mac and (row.kind is Kind.INTERFACE or (site.layouts and row.is_booted_on))
        }
        ordered = sorted(macs)
        for at in range(0, len(ordered), NODES_AT_ONCE):
            try:
                results = await asyncio.gather(*map(self._review, ordered[at : at + NODES_AT_ONCE]))
            except InventoryUnavailable as error:
                return [f"declared networks have no addresses until those can be stored: {error}"]
            warnings += [line for lines in results for line in lines]
        return warnings

    async def _review(self, mac: Mac) -> list[str]:
        warnings = [each.message for each in await self.complete(mac)]
        holdings = self._holdings()
        if spot := holdings.spot_of(mac):
            warnings += [
                f"no interface of {mac} needs {row.ip} ({row.nic_tag}) now, so it is kept but left out of "
                f"its documents; run 'booter release {mac} --address {row.ip}'"
                for row in Interfaces(holdings, mac, spot).surplus()
                if holdings.address(row)
            ]
        return warnings

    async def _transact(self, mac: Mac, make_plan: Callable[[Holdings], _Plan[T] | Refusal]) -> T | Refusal:
        """Nothing yields between a plan and its write, so no two callers choose one address."""
        ledger = self._holdings().ledger
        while True:
            await ledger.settle(*self._holdings().site.macs_of(mac))
            if isinstance(plan := make_plan(self._holdings()), Refusal):
                return plan
            if not (busy := [row.ip for row in plan.rows if ledger.is_unsettled(row.ip)]):
                break
            await ledger.settle(*busy)  # they are being freed, which may yet fail
        nic = plan.nic if plan.nic != ledger.nics.get(mac) else None
        if plan.rows or nic:
            await ledger.write(plan.rows, nic).stored()
        return plan.result


def _spot(holdings: Holdings, mac: Mac, where: Mac | Rack) -> Spot | Refusal:
    """The place that the caller names, if the NIC's addresses work there."""
    now = holdings.spot_of(mac)
    if isinstance(where, Rack):
        spot = Spot(where, now.host if now and now.rack_key == where.key else None)
    elif holdings.boot_row(where) and (of_host := holdings.spot_of(where)):
        spot = Spot(of_host.rack, None if where in holdings.site.macs_of(mac) else where)
    else:
        return no_host(where)
    if now and now.rack_key == spot.rack_key:
        return spot
    for row in holdings.of_node(mac):
        if not holdings.site.topology.works_in(tag := holdings.tag_of(row), spot.rack):
            return segment_mismatch(mac, row.ip, tag, spot)
    return spot


def _nic_on_record(holdings: Holdings, mac: Mac) -> Nic | Refusal:
    if nic := holdings.ledger.nics.get(mac):
        return nic
    if holdings.of_node(mac):
        return Nic(mac)
    message = f"{mac} has no address, and has asked for none; run 'booter allocate {mac} --network PURPOSE'"
    return Refusal(Reason.UNKNOWN_NODE, message)


def _over_limit(holdings: Holdings, nic: Nic, *, is_kept: bool) -> Refusal | None:
    count = len(holdings.ledger.rows_of(nic.mac)) + sum(each.want.count for each in nic.deferred)
    if count > MAX_PER_NIC:
        problem = f"{nic.mac} would have {count} addresses, and the limit is {MAX_PER_NIC}"
    elif is_kept and len(nic.orders) > MAX_ORDERS:
        problem = f"{nic.mac} is at the limit of {MAX_ORDERS} requests that are deferred or have a key"
    elif nic.mac not in holdings.ledger.nics and len(holdings.ledger.nics) >= MAX_NICS:
        problem = f"the site is at the limit of {MAX_NICS} NICs with allocated addresses"
    else:
        return None
    return Refusal(Reason.OVER_LIMIT, f"{problem}; free some with 'booter release'")


def _fill(picker: Picker, nic: Nic, orders: Sequence[Order]) -> list[tuple[Order, list[Row]]] | Refusal:
    filled = []
    for order in orders:
        if isinstance(rows := picker.pick(nic.mac, order.want, Kind.ALLOCATED), Refusal):
            return rows
        filled.append((order, rows))
    return filled


def _grant(holdings: Holdings, mac: Mac, spot: Spot | None, rows: Sequence[Row]) -> Grant:
    return Grant(mac, spot, tuple(filter(None, (holdings.address(row) for row in rows if row.mac == mac))))
