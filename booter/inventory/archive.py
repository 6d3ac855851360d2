"""Backup and restore of what a ledger holds. The store behind it makes no difference."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from msgspec.structs import replace

from booter.inventory.backup_file import decode_backup, encode_backup
from booter.inventory.local.ledger import Ledger
from booter.inventory.local.rows import OWNED, Kind, Record, Row, Stored
from booter.inventory.protocol import Restored, again_if_overtaken
from booter.journal.journal import Journal
from booter.model.addresses import Mac
from booter.model.refusal import Reason, Refusal

_FROM_THE_SITE_FILE = (Kind.PIN, Kind.INTERFACE)


class LedgerArchive:
    def __init__(
        self, ledger: Ledger, reapply: Callable[[], Awaitable[list[str]]], clock: Callable[[], float]
    ) -> None:
        """`reapply` holds the site against the new contents, as a start would."""
        self._ledger, self._reapply, self._clock = ledger, reapply, clock

    async def backup(self, journal: Journal) -> bytes:
        """Of one moment: the ledger has only whole commits, and nothing yields while it is copied."""
        stored, progress = self._ledger.everything(), journal.of_served_nodes()
        return await asyncio.to_thread(encode_backup, stored, progress)

    async def restore(self, data: bytes, journal: Journal, *, force: bool) -> Restored | Refusal:
        stored, progress = await asyncio.to_thread(decode_backup, data)
        if isinstance(before := await again_if_overtaken(lambda: self._replace(stored, force)), Refusal):
            return before
        holders = {row.mac for row in stored.rows if row.mac and row.kind in OWNED}
        await journal.restore(progress, {*before, *holders})
        addresses = sum(row.kind in OWNED for row in stored.rows)
        return Restored(addresses, len(holders), await self._reapply())

    async def _replace(self, stored: Stored, force: bool) -> Collection[Mac] | Refusal:
        """In one commit. Returns the MACs that had an address."""
        ledger = self._ledger
        await ledger.catch_up()
        await ledger.settle_all()
        old, now = ledger.everything(), self._clock()
        given = sum(
            row.kind in OWNED and (row.expires > 0 or row.kind not in _FROM_THE_SITE_FILE) for row in old.rows
        )
        if (given or old.records) and not force:
            return Refusal(
                Reason.NOT_EMPTY,
                f"the database has {given} addresses and {len(old.records)} records of NICs and machines; "
                "save them with 'booter backup', then give --force to replace them",
            )
        rows: dict[int, Row] = {
            row.ip: replace(row, kind=Kind.FREED, mac=None, at=now, expires=0.0)
            for row in old.rows
            if row.kind not in (Kind.FREED, Kind.EQUIPMENT)
        }
        rows |= {row.ip: row for row in stored.rows}
        blanks: list[Record] = [type(each)(each.mac) for each in old.records]
        records = {(type(each), each.mac): each for each in (*blanks, *stored.records)}
        await ledger.write(list(rows.values()), list(records.values())).stored()
        return {row.mac for row in old.rows if row.mac}
