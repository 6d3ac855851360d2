"""allocate and bind, and what else is asked about every purpose's addresses. See docs/allocating.md."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from msgspec.structs import replace

from booter.inventory.assignments import Holdings, main_first
from booter.inventory.interfaces import Completion, Interfaces
from booter.inventory.picker import Picker
from booter.inventory.ping_check import PingCheck
from booter.inventory.plans import Plan, carry_out
from booter.inventory.protocol import Guest, Usage
from booter.model.addresses import Ip, Mac
from booter.model.allocation import MAX_PER_NIC, Grant, Spot, Want, Wiring, no_host, segment_mismatch
from booter.model.network import Rack
from booter.model.refusal import Reason, Refusal
from booter.model.topology import Topology
from booter.store.records import Kind, Nic, Order, Row

_Outcome = Plan[Grant | Refusal]

MAX_NICS = 1_000_000
MAX_ORDERS = 256  # on one NIC: those that are deferred, or have a key


class LocalPools:
    def __init__(
        self,
        holdings: Callable[[], Holdings],
        completion: Completion,
        pings: PingCheck,
        clock: Callable[[], float],
    ) -> None:
        self._holdings = holdings
        self._completion = completion
        self._pings = pings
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
        def plan(holdings: Holdings) -> _Outcome:
            nic = holdings.ledger.nics.get(mac) or Nic(mac)
            spot = _spot(holdings, mac, where) if where else holdings.spot_of(mac)
            if isinstance(spot, Refusal):
                return Plan(spot)
            order = next((each for each in nic.orders if key and each.key == key), None)
            if order and (order.addresses or order.want != want):
                return Plan(_earlier_answer(holdings, mac, order, want))
            if order is None:
                nic = replace(nic, orders=(*nic.orders, order := Order(want, key)))
                if refusal := _over_limit(holdings, nic, is_kept=bool(key) or spot is None):
                    return Plan(refusal)
            if spot is None:
                return Plan(Grant(mac, None, ()), records=[nic])
            picker = Picker(holdings.stocks, spot, self._clock())
            due = [each for each in nic.deferred if each is order or where]
            if isinstance(filled := _fill(picker, nic, due), Refusal):
                return Plan(filled)
            own = next(rows for each, rows in filled if each is order)
            return Plan(
                _grant(holdings, mac, spot, own), picker.rows, [nic.placed(spot, filled)], picker.rows
            )

        return await carry_out(self._holdings, mac, plan, self._pings)

    async def bind(self, mac: Mac, host: Mac) -> Grant | Refusal:
        def plan(holdings: Holdings) -> _Outcome:
            if isinstance(nic := _nic_on_record(holdings, mac), Refusal):
                return Plan(nic)
            if isinstance(spot := _spot(holdings, mac, host), Refusal):
                return Plan(spot)
            picker = Picker(holdings.stocks, spot, self._clock())
            if isinstance(filled := _fill(picker, nic, nic.deferred), Refusal):
                return Plan(filled)
            rows = sorted([*holdings.ledger.rows_of(mac), *picker.rows], key=main_first)
            return Plan(
                _grant(holdings, mac, spot, rows), picker.rows, [nic.placed(spot, filled)], picker.rows
            )

        return await carry_out(self._holdings, mac, plan, self._pings)

    async def racks_for(self, mac: Mac) -> Collection[str | None] | Refusal:
        await self._holdings().ledger.settle(mac)
        holdings = self._holdings()
        if isinstance(nic := _nic_on_record(holdings, mac), Refusal):
            return nic
        topology, wanted = holdings.site.topology, Counter[Want]()
        for order in nic.deferred:
            wanted[replace(order.want, count=1)] += order.want.count
        tags = {holdings.tag_of(row) for row in holdings.of_node(mac)}
        return {
            key for key, rack in topology.racks_where(tags).items() if holdings.stocks.has_room(wanted, rack)
        }

    async def wiring(self, mac: Mac) -> Wiring | Refusal:
        problems = await self._completion.complete(mac)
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


def _spot(holdings: Holdings, mac: Mac, where: Mac | Rack) -> Spot | Refusal:
    """The place that the caller names, if the NIC's addresses work there."""
    now = holdings.spot_of(mac)
    if isinstance(where, Rack):
        spot = Spot(where, now.host if now and now.rack_key == where.key else None)
    elif holdings.boot_row(where) and (of_host := holdings.spot_of(where)) and not of_host.host:
        # For a machine, another only names the rack. As its guest it would lose its layout and its VLANs.
        is_machine = not (now and now.host) and (holdings.boot_row(mac) or holdings.site.node_of(mac))
        spot = Spot(of_host.rack, None if is_machine else where)
    else:
        return no_host(where)
    if now and now.rack_key == spot.rack_key:
        return spot
    for row in holdings.of_node(mac):
        if not holdings.site.topology.works_in(tag := holdings.tag_of(row), spot.rack):
            return segment_mismatch(mac, row.ip, tag, spot)
    return spot


def _earlier_answer(holdings: Holdings, mac: Mac, order: Order, want: Want) -> Grant | Refusal:
    rows = [holdings.ledger.rows[Ip.parse(each)] for each in order.addresses]
    grant = _grant(holdings, mac, holdings.spot_of(mac), rows)
    if order.want == want and len(grant.addresses) == want.count:
        return grant
    gone = ", not all of which it can still use" if order.want == want else ""
    message = f"the key {order.key!r} was used for {order.want}{gone}; give each request a key of its own"
    return Refusal(Reason.KEY_REUSED, message)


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
