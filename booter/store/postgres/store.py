"""The shared store: PostgreSQL while it answers, and this head's replica for a start without it."""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from booter.journal.journal import Journal
from booter.model.addresses import Ip
from booter.model.site import Site
from booter.store.errors import InventoryUnavailable, Overtaken, again_if_overtaken
from booter.store.loss.lookout import Lookout
from booter.store.loss.verdict import Found
from booter.store.loss.witness import Stamp
from booter.store.postgres.connection import Duplicate, Link, Rejected, Unanswered
from booter.store.postgres.failover import Fallback
from booter.store.postgres.heads import HeadNodes
from booter.store.postgres.schema import NewerSchema, migrate
from booter.store.postgres.tables import Reading, Tables
from booter.store.records import OWNED, Behind, Row, Stored, Write, latest_of, result_of
from booter.store.shared_ledger import News

RETRY_SECONDS = 0.5


class PostgresStore:
    def __init__(self, site: Site, url: str, journal: Journal, *, is_head: bool = True) -> None:
        self.withheld: dict[Ip, int] = {}  # with the version that some head has yet to confirm
        self._link, self._commits = Link(url), journal.meters.upstreams["postgresql"]
        self._tables = Tables(self._link)
        self._fallback = Fallback(site.server.state_dir, self._link.where, journal.warn)
        self.lookout = Lookout(site.server.state_dir, journal.warn, journal.clock)
        self.heads = HeadNodes(site, url, journal, self.lookout.evidence.notices, is_one=is_head)
        self._address = str(site.server.address)
        self._known: int | None = None  # the version up to which the ledger has been told everything
        self._saved_at = 0.0
        self._next_try = 0.0

    async def load(self) -> Stored:
        await self.lookout.open()
        if not self.lookout.has_snapshot:
            self.lookout.assume(await self._fallback.of_any_database())
        try:
            return (await self._everything()).commits[0].changed
        except NewerSchema:
            raise
        except InventoryUnavailable as error:
            if (stored := await self._fallback.load()) is None:
                raise
            await self._lose(error)
            return stored

    async def news(self, saved_at: float) -> News:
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
                    await self.lookout.note(reading.stamp, changed, is_own=False)
                    return self._news_of(reading, is_everything=False)
            return await self._everything()
        except InventoryUnavailable as error:
            await self._lose(error)
            raise

    async def write(self, changes: Sequence[Write], seen: Collection[Row]) -> list[Stored | None]:
        if self.heads.failure:
            raise InventoryUnavailable(self.heads.failure)
        if self._known is None:
            raise Behind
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
            raise Behind
        self._fallback.add(stored := result_of(changes), seen)
        await self.lookout.note(Stamp(version, self._tables.author), stored, is_own=True)
        await self._withhold(unowned := {row.ip: version for row in stored.rows if row.kind not in OWNED})
        if unowned and await self._is_alone():
            for ip in unowned:
                del self.withheld[ip]
        return [None] * len(changes)

    def keep(self, renewal: Row) -> None:
        self._fallback.add_renewal(renewal)

    def interrupt(self) -> None:
        self._link.interrupt()

    async def close(self) -> None:
        await self._fallback.close()
        with suppress(InventoryUnavailable):
            if self._known is not None:
                await self.heads.beat(self._link, self._known, self._saved_at, is_last=True)
        await self._link.close()
        await self.lookout.close()

    async def _everything(self) -> News:
        self._known = None
        await self._link.connect()
        self._tables = Tables(self._link)
        await migrate(self._link)
        expects_witness = await self._tables.expects_witness(self._address)
        await self.heads.beat(self._link, None, self._saved_at)
        reading = await again_if_overtaken(lambda: self._examined(expects_witness))
        if renewals := await self._fallback.renewals():
            await self._tables.save_renewals(renewals)
            reading = await self._tables.everything()
        await self._fallback.become(reading.commits[0].changed)
        await self.lookout.begin(reading.stamp, reading.commits[0].changed)
        self.withheld.update(dict.fromkeys(self.withheld, 0) | reading.unowned)
        self.heads.beat_soon()
        return self._news_of(reading, is_everything=True)

    async def _examined(self, expects_witness: bool) -> Reading:
        """Reads everything, after putting back whatever the database has lost."""
        reading, witnessed = await self._tables.everything(), self.lookout.stamp
        found = Found(
            name=self._link.where,
            stored=reading.commits[0].changed,
            stamp=reading.stamp,
            has_witnessed=witnessed is None or reading.has(witnessed),
            expects_witness=expects_witness,
            covered=reading.covered,
        )
        return (
            await self._tables.everything() if await self.lookout.examine(found, self._put_back) else reading
        )

    async def _put_back(self, write: Write, above: int, covered: int) -> None:
        if await self._tables.put_back(write, above, covered) is None:
            raise Overtaken(
                f"other head nodes keep writing to {self._link.where} while this one puts state back"
            )

    async def _withhold(self, unowned: dict[Ip, int]) -> None:
        """Before another node may have such an address, a restart must not bring its old owner back."""
        if unowned:
            await self._fallback.save()
            self.withheld.update(unowned)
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

    def _news_of(self, reading: Reading, *, is_everything: bool) -> News:
        self._known = None if reading.is_emptied else reading.stamp.version
        self.heads.hear(reading.heads)
        confirmed = self.heads.confirmed
        cleared = [ip for ip, version in self.withheld.items() if version <= confirmed]
        for ip in cleared:
            del self.withheld[ip]
        return News(reading.commits, is_everything, cleared, self.heads.horizon)

    async def _lose(self, error: InventoryUnavailable) -> None:
        self._known, self._next_try = None, time.monotonic() + RETRY_SECONDS
        self.heads.lose(error)
        await asyncio.gather(self._link.close(), self._fallback.save())
