"""Corrects what a backup says about an address, when the network shows that another host is using it."""

from collections.abc import Callable, Sequence

from booter.inventory.assignments import Assignments
from booter.inventory.machines import StoredMachines
from booter.inventory.ping_check import PingCheck
from booter.inventory.plans import Plan, carry_out
from booter.inventory.replacement import ReplacementPlan
from booter.model.addresses import Ip, Mac
from booter.store.records import AddressKind, AddressRecord, Record


class RestoredAddresses:
    """A machine is `is_restored` from a restore until its next ACK. Only then is its address in doubt."""

    def __init__(
        self, assignments: Callable[[], Assignments], machines: StoredMachines, pings: PingCheck
    ) -> None:
        self._assignments = assignments
        self._machines = machines
        self._pings = pings

    async def check(self, mac: Mac, renewing: Ip | None) -> None:
        """Takes a request from a NIC that is `renewing` an address, or else is in its firmware."""
        assignments = self._assignments()
        mac = assignments.nodes.primary_mac(mac)
        own = self._doubtful_row(mac)
        if renewing is None:
            # Its system is not running, so whatever answers is another host.
            if own and await self._pings.is_in_use(own.ip):
                await self._take_back([mac], mac)
            return
        row = assignments.ledger.rows.get(renewing)
        holder = row.mac if row and row.mac != mac else None
        if holder and self._doubtful_row(holder) is not row:
            return
        is_elsewhere = own is not None and own.ip != renewing
        if stale := [*([holder] if holder else []), *([mac] if is_elsewhere else [])]:
            await self._take_back(stale, mac)

    def _doubtful_row(self, mac: Mac) -> AddressRecord | None:
        """Returns a machine's admin address, if only a backup says that it is its own."""
        assignments = self._assignments()
        machine = assignments.ledger.machines.get(mac)
        if machine is None or not machine.is_restored or (row := assignments.boot_row(mac)) is None:
            return None
        is_by_port = row.kind is AddressKind.PIN and not assignments.nodes.is_declared(mac)
        return row if row.kind is AddressKind.LEASE or is_by_port else None

    async def _take_back(self, stale: Sequence[Mac], asker: Mac) -> None:
        def plan(assignments: Assignments) -> Plan[None]:
            rows, records = list[AddressRecord](), list[Record]()
            for mac in stale:
                row = self._doubtful_row(mac)
                if row and row.kind is AddressKind.PIN:  # The node goes with its pin.
                    leaving = ReplacementPlan(assignments, self._machines, mac)
                    leaving.succeed(None, None)
                    rows, records = [*rows, *leaving.rows], [*records, *leaving.records]
                elif row:
                    rows.append(row.disowned(self._machines.clock()))
            return Plan(None, rows, records)

        await carry_out(self._assignments, asker, plan)
