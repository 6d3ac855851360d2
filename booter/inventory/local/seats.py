"""Hands a node, with its addresses and its state, from one machine to another."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from booter.inventory.local.holdings import Holdings, main_first
from booter.inventory.local.plans import Plan, carry_out
from booter.inventory.local.rows import OWNED, Kind, Nic, Record, Row
from booter.inventory.protocol import Machines
from booter.model.addresses import Mac
from booter.model.machine import Handover, Machine, Seat
from booter.model.node import is_vacancy, vacancy
from booter.model.place import Assignment
from booter.model.platform import LOCAL_PLATFORM
from booter.model.refusal import Reason, Refusal

MAX_TWINS = 15


class _Change(Struct, frozen=True):
    rows: Sequence[Row]
    records: Sequence[Record]
    machine: Machine  # of the node that the NIC will be in
    handover: Handover | None = None


class LocalSeats:
    def __init__(
        self, holdings: Callable[[], Holdings], machines: Machines, settle: Callable[[Mac], Awaitable[None]]
    ) -> None:
        """`settle` gives a node the pin and the declared addresses that it lacks."""
        self._holdings = holdings
        self._machines = machines
        self._settle = settle

    def outlook(self, mac: Mac, seat: Seat | None) -> tuple[Sequence[Assignment], Machine]:
        holdings = self._holdings()
        change = self._taking(holdings, mac, seat)
        main = change.machine.mac
        rows = {row.ip: row for row in (*holdings.ledger.rows_of(main), *change.rows)}
        own = sorted((row for row in rows.values() if row.mac == main), key=main_first)
        return [holdings.assignment(main, row) for row in own], change.machine

    async def take(self, mac: Mac, seat: Seat | None) -> Handover | None:
        def plan(holdings: Holdings) -> Plan[Handover | None]:
            change = self._taking(holdings, mac, seat)
            return Plan(change.handover, change.rows, change.records)

        handover = await carry_out(self._holdings, mac, plan)
        await self._settle(mac)
        return handover

    async def replace(self, old: Mac, new: Mac) -> Handover | Refusal:
        def plan(holdings: Holdings) -> Plan[Handover | Refusal]:
            if refusal := _objection(holdings, old, new):
                return Plan(refusal)
            change = self._succession(holdings, old, new, self._seat_after(holdings, old, new))
            assert change.handover
            return Plan(change.handover, change.rows, change.records)

        if isinstance(result := await carry_out(self._holdings, old, plan), Handover):
            await self._settle(new)
        return result

    def _seat_after(self, holdings: Holdings, old: Mac, new: Mac) -> Seat | None:
        roll, now = holdings.site.roll, self._machines.clock()
        if (node := roll.node_of(old)) is None:
            return roll.seat_of(new)
        seat = roll.seat_of(old) or Seat(node.hostname, declared_mac=None if is_vacancy(old) else old)
        return None if seat.declared_mac == new else replace(seat, uuid=None, twins=(), at=now)

    def _taking(self, holdings: Holdings, mac: Mac, seat: Seat | None) -> _Change:
        site, now = holdings.site, self._machines.clock()
        node = site.by_hostname.get(seat.hostname.lower()) if seat else None
        if seat and node and node.mac == mac:  # the copy through the other switch was first
            return _Change((), (), self._machines.get(mac))
        main = site.roll.seat_of(node.mac) if node else None
        if seat and node and main and seat.uuid and seat.uuid == main.uuid and seat.port != main.port:
            twins = tuple(dict.fromkeys([*main.twins, mac]))[-MAX_TWINS:]
            machine = replace(self._machines.get(node.mac), seat=replace(main, twins=twins))
            own = [
                _given_up(row, holdings, now)
                for row in holdings.ledger.rows_of(mac)
                if row.kind is not Kind.ALLOCATED
            ]
            return _Change(own, [machine, replace(_stored(holdings, mac), seat=None)], machine)
        return self._succession(holdings, node.mac if node else None, mac, seat and replace(seat, at=now))

    def _succession(self, holdings: Holdings, old: Mac | None, new: Mac, seat: Seat | None) -> _Change:
        site, get = holdings.site, self._machines.get
        before, own = (get(old) if old else Machine(new)), get(new)
        # The disks may have stayed, or have come along. Either way only an order may wipe them.
        machine = replace(
            _stored(holdings, new),
            seat=seat,
            order=before.order or own.order,
            running=before.running or own.running,
            install=before.install or own.install,
        )
        records: list[Record] = [machine, *_twin_taken_from(holdings, new, old)]
        if old:
            records += [_left_with(_stored(holdings, old)), *_guests_moved(holdings, old, new)]
        node = site.node_of(old) if old else None
        hostname = node.hostname if node else seat.hostname if seat else None
        was_there = old if old and not is_vacancy(old) else None
        handover = Handover(new, hostname, was_there, machine.install is not None) if seat or old else None
        return _Change(
            _rows_handed_over(holdings, old, new, self._machines.clock()), records, machine, handover
        )


def _stored(holdings: Holdings, mac: Mac) -> Machine:
    return holdings.ledger.machines.get(mac) or Machine(mac)


def _objection(holdings: Holdings, old: Mac, new: Mac) -> Refusal | None:
    site, ledger = holdings.site, holdings.ledger
    node, other = site.node_of(old), site.node_of(new)
    if not (node or holdings.of_node(old) or old in ledger.nics or _stored(holdings, old).install):
        return Refusal(Reason.UNKNOWN_NODE, f"{old} has nothing to hand over; see 'booter nodes'")
    if node and old in node.twins:
        return Refusal(Reason.UNKNOWN_NODE, f"{old} only shares what {node.mac} has; replace that one")
    if node and other and (site.roll.is_declared(new) or new in site.nodes):
        return Refusal(Reason.ADDRESS_TAKEN, f"{new} is a NIC of {other.hostname}; take it out of that first")
    return None


def _rows_handed_over(holdings: Holdings, old: Mac | None, new: Mac, now: float) -> list[Row]:
    """Those that are freed come first: a MAC has one lease in a subnet."""
    ledger, keeps_its_pin = holdings.ledger, holdings.site.roll.is_declared(new)
    own = [row for row in ledger.rows_of(new) if row.kind in OWNED - {Kind.ALLOCATED}]
    pinned = {row.tag.purpose for row in own if row.kind is Kind.PIN and keeps_its_pin}
    olds = [row for row in (ledger.rows_of(old) if old else ()) if row.kind in OWNED]
    outranked = [row for row in olds if row.tag.purpose in pinned and row.kind in (Kind.LEASE, Kind.RETIRED)]
    inherited = [row for row in olds if row not in outranked]
    covered = {row.tag.purpose for row in inherited if row.kind is not Kind.ALLOCATED}
    given_up = [
        row for row in own if (not keeps_its_pin if row.kind is Kind.PIN else row.tag.purpose in covered)
    ]
    return [
        *(_given_up(row, holdings, now) for row in (*outranked, *given_up)),
        *(replace(row, mac=new) for row in inherited),
    ]


def _given_up(row: Row, holdings: Holdings, now: float) -> Row:
    """A pin waits in its node's vacancy for the next machine."""
    node = holdings.site.pins.get(row.ip) if row.kind is Kind.PIN else None
    return replace(row, mac=vacancy(node.hostname), expires=0.0) if node else row.disowned(now)


def _left_with(old: Machine) -> Machine:
    """What keeps a machine's disks from being wiped stays with it, wherever it turns up next."""
    if is_vacancy(old.mac):
        return Machine(old.mac)
    order = old.order if old.order and old.order.platform == LOCAL_PLATFORM else None
    return replace(old, seat=None, order=order, running=None)


def _twin_taken_from(holdings: Holdings, mac: Mac, old: Mac | None) -> list[Machine]:
    node = holdings.site.node_of(mac)
    if not (node and mac in node.twins and node.mac != old and (seat := _stored(holdings, node.mac).seat)):
        return []
    others = tuple(each for each in seat.twins if each != mac)
    return [replace(_stored(holdings, node.mac), seat=replace(seat, twins=others))]


def _guests_moved(holdings: Holdings, old: Mac, new: Mac) -> list[Nic]:
    nics = holdings.ledger.nics
    moved = [replace(nics[each], host=new) for each in holdings.ledger.guests_on.get(old, ()) if each != new]
    if old in nics:
        own = nics[new].orders if new in nics else ()
        moved += [Nic(old), replace(nics[old], mac=new, orders=(*nics[old].orders, *own))]
    return moved
