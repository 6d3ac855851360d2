"""Backup and restore of what a ledger holds. The store behind it makes no difference."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from msgspec.structs import replace

from booter.journal.journal import Journal
from booter.model.addresses import Mac
from booter.model.machine import Machine
from booter.model.nic_tag import ADMIN
from booter.model.refusal import Reason, Refusal
from booter.store.backup import decode_backup, encode_backup
from booter.store.errors import retry_on_conflict
from booter.store.ledger import Ledger
from booter.store.loss.recovery import FROM_THE_SITE_FILE, differences, recovered
from booter.store.protocol import Restored
from booter.store.records import OWNED, AddressKind, AddressRecord, Stored, blank, result_of
from booter.store.watched_ledger import WatchedLedger


class LedgerArchive:
    """Backs a ledger up, and restores it."""

    def __init__(
        self, ledger: Ledger, reapply: Callable[[], Awaitable[list[str]]], clock: Callable[[], float]
    ) -> None:
        """`reapply` applies the site file to the restored contents, as a start would."""
        self._ledger, self._reapply, self._clock = ledger, reapply, clock
        self._guard = ledger.guard if isinstance(ledger, WatchedLedger) else None

    def losses(self) -> list[str]:
        return self._guard.evidence.notices() if self._guard else []

    async def backup(self, journal: Journal) -> bytes:
        """Returns a backup of one moment: the ledger has only whole commits, and is copied at once."""
        stored, progress = self._ledger.everything(), journal.of_served_nodes()
        return await asyncio.to_thread(encode_backup, stored, progress)

    async def restore(self, data: bytes, journal: Journal, *, force: bool) -> Restored | Refusal:
        """Replaces the contents with the backup's. While a loss stands, it merges the two instead."""
        stored, progress = await asyncio.to_thread(decode_backup, data)
        holders = {row.mac for row in stored.rows if row.mac and row.kind in OWNED}
        if (guard := self._guard) and self.losses():
            is_put_back = await guard.run(lambda: guard.evidence.has(data))
            if refusal := await retry_on_conflict(lambda: self._mend(stored, force, is_put_back)):
                return refusal
            await guard.run(guard.evidence.close_all)
            unheard = {mac: stage for mac, stage in progress.items() if journal.progress(mac) is None}
            await journal.restore(unheard, ())
        else:
            if isinstance(before := await retry_on_conflict(lambda: self._replace(stored, force)), Refusal):
                return before
            await journal.restore(progress, {*before, *holders})
        addresses = sum(row.kind in OWNED for row in stored.rows)
        return Restored(addresses, len(holders), await self._reapply())

    async def _mend(self, stored: Stored, force: bool, is_put_back: bool) -> Refusal | None:
        """Merges the backup in, since the nodes that came after it are running and must keep their addresses.

        `is_put_back` says that the database has had its contents since the loss, so it is the newer one.
        """
        ledger = self._ledger
        await ledger.catch_up()
        await ledger.wait_for_all_writes()
        current, now = ledger.everything(), self._clock()
        if not (force or is_put_back):
            clashes = differences(recovered(Stored(), current, now), recovered(current, stored, now)).records
            if count := sum(old is not None for old, _ in clashes):
                return Refusal(
                    Reason.NOT_EMPTY,
                    f"the database and the backup differ in {count} records of NICs and machines",
                    "give --force to take the backup's",
                )
        older, newer = (stored, current) if is_put_back else (current, _in_doubt(stored, current))
        changed = result_of([differences(current, recovered(older, newer, now))])
        await ledger.write(changed.rows, changed.records).stored()
        return None

    async def _replace(self, stored: Stored, force: bool) -> Collection[Mac] | Refusal:
        """Replaces the contents in one commit. Returns the MACs that had an address before."""
        ledger = self._ledger
        await ledger.catch_up()
        await ledger.wait_for_all_writes()
        old, now = ledger.everything(), self._clock()
        # What says that a disk is in use outlasts a restore, since the backup may be from before that.
        in_use = [
            machine for machine in ledger.machines.values() if machine.is_locked or not machine.is_untouched
        ]
        kept_ports = [awaited for awaited in ledger.awaited.values() if awaited.is_locked or awaited.service]
        stored = _in_doubt(stored, old)
        stored = recovered(
            Stored((), [*(machine.without_node() for machine in in_use), *kept_ports]), stored, now
        )
        given = sum(
            row.kind in OWNED and (row.expires > 0 or row.kind not in FROM_THE_SITE_FILE) for row in old.rows
        )
        if (given or old.records) and not force:
            return Refusal(
                Reason.NOT_EMPTY,
                f"the database has {given} addresses and {len(old.records)} records of NICs and machines",
                "save them with 'booter backup', then give --force to replace them",
            )
        rows: dict[int, AddressRecord] = {
            row.ip: replace(row, kind=AddressKind.FREED, mac=None, at=now, expires=0.0)
            for row in old.rows
            if row.kind not in (AddressKind.FREED, AddressKind.INFRASTRUCTURE)
        }
        rows |= {row.ip: row for row in stored.rows}
        blanks = map(blank, old.records)
        records = {(type(record), record.key): record for record in (*blanks, *stored.records)}
        await ledger.write(list(rows.values()), list(records.values())).stored()
        return {row.mac for row in old.rows if row.mac}


def _in_doubt(backup: Stored, current: Stored) -> Stored:
    """Marks each machine whose address the database does not bear out: another may have it by now."""
    confirmed = {(row.ip, row.mac) for row in current.rows if row.expires > 0}
    machines = {record.mac: record for record in backup.records if isinstance(record, Machine)}
    doubted = {record.mac for record in current.records if isinstance(record, Machine) and record.is_restored}
    for row in backup.rows:
        is_admin_lease = (
            row.kind in (AddressKind.LEASE, AddressKind.PIN) and row.expires > 0 and row.tag.purpose == ADMIN
        )
        if row.mac and is_admin_lease and ((row.ip, row.mac) not in confirmed or row.mac in doubted):
            machines[row.mac] = replace(machines.get(row.mac) or Machine(row.mac), is_restored=True)
    others = [record for record in backup.records if not isinstance(record, Machine)]
    return Stored(backup.rows, [*others, *machines.values()])
