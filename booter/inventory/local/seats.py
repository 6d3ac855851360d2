"""Hands a node, with its addresses and its state, from one machine to another."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from booter.inventory.local.adoption import adopt
from booter.inventory.local.holdings import Holdings, main_first
from booter.inventory.local.plans import Plan, carry_out
from booter.inventory.local.succession import MAX_TWINS, Succession
from booter.inventory.protocol import Machines
from booter.model.addresses import Mac
from booter.model.importing import Entry, Outcome
from booter.model.machine import Handover, Machine, Seat
from booter.model.node import is_vacancy
from booter.model.place import Assignment
from booter.model.refusal import Reason, Refusal


class LocalSeats:
    def __init__(
        self, holdings: Callable[[], Holdings], machines: Machines, settle: Callable[[Mac], Awaitable[None]]
    ) -> None:
        """`settle` gives a node the pin and the declared addresses that it lacks."""
        self._holdings = holdings
        self._machines = machines
        self._settle = settle
        self._importing = asyncio.Lock()  # the ledger would not keep two imports from giving one name

    def outlook(self, mac: Mac, seat: Seat | None) -> tuple[Sequence[Assignment], Machine]:
        holdings = self._holdings()
        change = self._taking(holdings, mac, seat)
        main = change.main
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
            change = Succession(holdings, self._machines, new)
            change.succeed(old, self._seat_after(holdings, old, new))
            assert change.handover
            return Plan(change.handover, change.rows, change.records)

        if isinstance(result := await carry_out(self._holdings, old, plan), Handover):
            await self._settle(new)
        return result

    async def adopt(self, entries: Sequence[Entry], *, dry_run: bool, skip_other_networks: bool) -> Outcome:
        async with self._importing:
            now = self._machines.clock()
            return await adopt(
                self._holdings, entries, now, dry_run=dry_run, skip_other_networks=skip_other_networks
            )

    def forgotten(self, mac: Mac) -> list[Machine]:
        """What to store when all its addresses are released: an imported name goes with them."""
        holdings = self._holdings()
        node, machine = holdings.site.node_of(mac), holdings.ledger.machines.get(mac)
        return (
            [machine.reseated(None)] if machine and node and holdings.site.roll.is_only_imported(node) else []
        )

    def _seat_after(self, holdings: Holdings, old: Mac, new: Mac) -> Seat | None:
        roll, now = holdings.site.roll, self._machines.clock()
        if (node := roll.node_of(old)) is None:
            return roll.seat_of(new)
        seat = roll.seat_of(old) or Seat(node.hostname, declared_mac=None if is_vacancy(old) else old)
        return None if seat.declared_mac == new else replace(seat, uuid=None, twins=(), at=now)

    def _taking(self, holdings: Holdings, mac: Mac, seat: Seat | None) -> Succession:
        site, change = holdings.site, Succession(holdings, self._machines, mac)
        node = site.by_hostname.get(seat.hostname.lower()) if seat else None
        main = site.roll.seat_of(node.mac) if node else None
        if seat and node and main and main.is_imported:
            if node.mac == mac:  # its port bears the name out
                change.reseat(mac, replace(seat, at=self._machines.clock()))
                return change
            if site.roll.is_only_imported(node) and holdings.boot_row(mac):
                # No replacement, but a known machine: the imported one may still run on its address.
                change.reseat(node.mac, None)
                node = main = None
        is_same_machine = seat and main and seat.uuid and seat.uuid == main.uuid
        if node and (node.mac == mac or (is_same_machine and mac in node.twins)):
            return change  # the copy through the other switch was first
        if seat and node and main and is_same_machine:
            if seat.port != main.port:
                change.join(node.mac, main)
                return change
            # A new card; or the other NIC, if both switches call their ports the same.
            seat = replace(seat, twins=(*main.twins, node.mac)[-MAX_TWINS:])
        change.succeed(node.mac if node else None, seat and replace(seat, at=self._machines.clock()))
        return change


def _objection(holdings: Holdings, old: Mac, new: Mac) -> Refusal | None:
    site, ledger = holdings.site, holdings.ledger
    node, other = site.node_of(old), site.node_of(new)
    if not (node or holdings.of_node(old) or old in ledger.nics or old in ledger.machines):
        return Refusal(Reason.UNKNOWN_NODE, f"{old} has nothing to hand over; see 'booter nodes'")
    if node and old in node.twins:
        return Refusal(Reason.UNKNOWN_NODE, f"{old} only shares what {node.mac} has; replace that one")
    if node and other and (site.roll.is_declared(new) or new in site.nodes):
        return Refusal(Reason.ADDRESS_TAKEN, f"{new} is a NIC of {other.hostname}; take it out of that first")
    return None
