"""The shared store: PostgreSQL while it answers, and this head's replica for a start without it."""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from booter.journal.journal import Journal
from booter.model.addresses import Ip
from booter.model.site import Site
from booter.store.errors import InventoryUnavailable, WriteConflict, retry_on_conflict
from booter.store.loss.lookout import DataLossGuard
from booter.store.loss.verdict import FoundDatabase
from booter.store.loss.witness import Stamp
from booter.store.postgres.connection import Connection, Duplicate, Rejected, Unanswered
from booter.store.postgres.failover import LocalReplica
from booter.store.postgres.heads import HeadNodes
from booter.store.postgres.schema import NewerSchema, migrate
from booter.store.postgres.tables import TableContents, Tables
from booter.store.records import OWNED, AddressRecord, StaleRead, Stored, Write, latest_of, result_of
from booter.store.shared_ledger import Changes

RETRY_SECONDS = 0.5


class PostgresStore:
    def __init__(self, site: Site, url: str, journal: Journal, *, is_head: bool = True) -> None:
        self.quarantined: dict[Ip, int] = {}  # with the version that some head has yet to confirm
        self._link, self._commits = Connection(url), journal.meters.upstreams["postgresql"]
        self._tables = Tables(self._link)
        self._fallback = LocalReplica(site.server.state_dir, self._link.where, journal.warn)
        self.guard = DataLossGuard(site.server.state_dir, journal.warn, journal.clock)
        self.heads = HeadNodes(site, url, journal, self.guard.evidence.notices, is_one=is_head)
        self._address = str(site.server.address)
        self._known: int | None = None  # the version up to which the ledger has been told everything
        self._saved_at = 0.0
        self._next_try = 0.0

    async def load(self) -> Stored:
        await self.guard.open()
        if not self.guard.has_snapshot:
            self.guard.assume(await self._fallback.of_any_database())
        try:
            return (await self._everything()).commits[0].changed
        except NewerSchema:
            raise
        except InventoryUnavailable as error:
            if (stored := await self._fallback.load()) is None:
                raise
            await self._lose(error)
            return stored

    async def news(self, saved_at: float) -> Changes:
        self._saved_at = saved_at
        if self.heads.failure and time.monotonic() < self._next_try:
            await self._fallback.save()
            raise InventoryUnavailable(self.heads.failure)
        try:
            if self._known is not None:
                if self.heads.is_beat_due:
                    await self._fallback.save()
                    await self.heads.beat(self._link, self._known, saved_at)
                if reading := await self._tables.since(self._known):
                    for commit in reading.commits:
                        self._fallback.add(commit.changed, commit.seen)
                    await self._withhold(reading.unowned)
                    changed = latest_of(commit.changed for commit in reading.commits)
                    await self.guard.note(reading.stamp, changed, is_own=False)
                    return self._news_of(reading, is_everything=False)
            return await self._everything()
        except InventoryUnavailable as error:
            await self._lose(error)
            raise

    async def write(self, changes: Sequence[Write], seen: Collection[AddressRecord]) -> list[Stored | None]:
        if self.heads.failure:
            raise InventoryUnavailable(self.heads.failure)
        if self._known is None:
            raise StaleRead
        try:
            with self._commits.timing():
                version = await self._tables.commit(self._known, changes, seen)
        except Duplicate:  # something other than a head node has written to the tables
            version = self._known = None
        except Rejected:
            raise
        except InventoryUnavailable as error:
            await self._lose(error)
            if isinstance(error, Unanswered):
                raise InventoryUnavailable(
                    f"{error}. The change may have been stored, so look once it is back"
                ) from None
            raise
        if version is None:
            raise StaleRead
        self._fallback.add(stored := result_of(changes), seen)
        await self.guard.note(Stamp(version, self._tables.author), stored, is_own=True)
        await self._withhold(unowned := {row.ip: version for row in stored.rows if row.kind not in OWNED})
        if unowned and await self._is_alone():
            for ip in unowned:
                del self.quarantined[ip]
        return [None] * len(changes)

    def keep(self, renewal: AddressRecord) -> None:
        self._fallback.add_renewal(renewal)

    def interrupt(self) -> None:
        self._link.interrupt()

    async def close(self) -> None:
        await self._fallback.close()
        with suppress(InventoryUnavailable):
            if self._known is not None:
                await self.heads.beat(self._link, self._known, self._saved_at, is_last=True)
        await self._link.close()
        await self.guard.close()

    async def _everything(self) -> Changes:
        self._known = None
        await self._link.connect()
        self._tables = Tables(self._link)
        await migrate(self._link)
        expects_witness = await self._tables.expects_witness(self._address)
        await self.heads.beat(self._link, None, self._saved_at)
        reading = await retry_on_conflict(lambda: self._examined(expects_witness))
        if renewals := await self._fallback.renewals():
            await self._tables.save_renewals(renewals)
            reading = await self._tables.everything()
        await self._fallback.become(reading.commits[0].changed)
        await self.guard.begin(reading.stamp, reading.commits[0].changed)
        self.quarantined.update(dict.fromkeys(self.quarantined, 0) | reading.unowned)
        self.heads.beat_soon()
        return self._news_of(reading, is_everything=True)

    async def _examined(self, expects_witness: bool) -> TableContents:
        """Reads everything, after putting back whatever the database has lost."""
        reading, witnessed = await self._tables.everything(), self.guard.stamp
        found = FoundDatabase(
            name=self._link.where,
            stored=reading.commits[0].changed,
            stamp=reading.stamp,
            has_witnessed=witnessed is None or reading.has(witnessed),
            expects_witness=expects_witness,
            covered=reading.covered,
        )
        return await self._tables.everything() if await self.guard.examine(found, self._put_back) else reading

    async def _put_back(self, write: Write, above: int, covered: int) -> None:
        if await self._tables.put_back(write, above, covered) is None:
            raise WriteConflict(
                f"other head nodes keep writing to {self._link.where} while this one puts state back"
            )

    async def _withhold(self, unowned: dict[Ip, int]) -> None:
        """Before another node may have such an address, a restart must not bring its old owner back."""
        if unowned:
            await self._fallback.save()
            self.quarantined.update(unowned)
            self.heads.beat_soon()

    async def _is_alone(self) -> bool:
        """Asked after a commit: a head that joins later reads that commit as it starts."""
        if self.heads.peers:
            return False
        try:
            self.heads.hear(await self._tables.heads())
        except InventoryUnavailable as error:
            await self._lose(error)
            return False
        return not self.heads.peers

    def _news_of(self, reading: TableContents, *, is_everything: bool) -> Changes:
        self._known = None if reading.is_emptied else reading.stamp.version
        self.heads.hear(reading.heads)
        confirmed = self.heads.confirmed
        cleared = [ip for ip, version in self.quarantined.items() if version <= confirmed]
        for ip in cleared:
            del self.quarantined[ip]
        return Changes(reading.commits, is_everything, cleared, self.heads.peers_synced_until)

    async def _lose(self, error: InventoryUnavailable) -> None:
        self._known, self._next_try = None, time.monotonic() + RETRY_SECONDS
        self.heads.lose(error)
        await asyncio.gather(self._link.close(), self._fallback.save())
