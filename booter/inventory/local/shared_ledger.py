"""A ledger whose store other head nodes write to as well. docs/architecture.md has the reasoning."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Protocol, runtime_checkable

from msgspec import Struct
from msgspec.structs import replace

from booter.inventory.local.ledger import Change, Ledger
from booter.inventory.local.rows import Behind, Record, Row, Store, Stored
from booter.inventory.protocol import Heads, InventoryUnavailable, Overtaken
from booter.model.addresses import Ip, Mac
from booter.model.machine import Machine

POLL_SECONDS = 0.1
REUSE_PATIENCE_SECONDS = 1.0


class Commit(Struct, frozen=True):
    changed: Stored
    seen: Sequence[Row] = ()


class News(Struct, frozen=True):
    commits: Sequence[Commit]  # the oldest first
    is_everything: bool  # its one commit is the whole database
    cleared: Collection[Ip]  # no longer withheld
    horizon: float


@runtime_checkable
class SharedStore(Store, Protocol):
    """Its `write` stores all of the changes, or raises Behind."""

    @property
    def heads(self) -> Heads: ...

    @property
    def withheld(self) -> Mapping[Ip, int]: ...

    async def news(self, saved_at: float) -> News:
        """What other heads have committed. The call says that the last news has been applied.

        Every lease that this head renewed before `saved_at` has its times in the store.
        """

    def keep(self, renewal: Row) -> None:
        """It cannot be written now, and must outlast a restart until it is."""

    def interrupt(self) -> None:
        """Makes the call that is under way fail now."""


class SharedLedger(Ledger):
    def __init__(
        self,
        store: SharedStore,
        on_row: Callable[[Ip, Row | None], None],
        on_machines: Callable[[Sequence[Machine]], None],
        on_news: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        super().__init__(store, on_row, on_machines)
        self.withheld, self.horizon = store.withheld, 0.0
        self._shared = store
        self._on_news = on_news
        self._clock = clock
        self._saved_at = clock()
        self._news_due = 0.0
        self._next_news = asyncio.Event()  # set by a question to the store that has yet to be sent

    @property
    def failure(self) -> str | None:
        return self._shared.heads.failure

    @property
    def is_site_agreed(self) -> bool:
        return self._shared.heads.all_agree

    async def close(self) -> None:
        if self.failure:
            self._shared.interrupt()
        await super().close()

    async def catch_up(self) -> None:
        if not self.failure:
            self._news_due = 0.0
            self._wake.set()
            await self._next_news.wait()
        if self.failure:
            raise InventoryUnavailable(self.failure)

    async def until_reusable(self, ips: Collection[Ip]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(REUSE_PATIENCE_SECONDS):
                while any(ip in self.withheld for ip in ips):
                    await self._next_news.wait()

    def touch(self, row: Row) -> None:
        super().touch(row)
        if self.failure:
            self._shared.keep(row)

    async def _commit_forever(self) -> None:
        while not self._closing:
            if asyncio.get_running_loop().time() >= self._news_due:
                await self._hear()
            await self._commit()
            await self._rest(self._news_due - asyncio.get_running_loop().time())
        await self._commit()

    async def _commit(self) -> bool:
        began = self._clock()
        while True:
            try:
                is_stored = await super()._commit()
                break
            except Behind:
                await self._hear()
        if is_stored and not self.failure:
            self._saved_at = began
        return is_stored

    async def _hear(self) -> None:
        heard, self._next_news = self._next_news, asyncio.Event()
        self._news_due = asyncio.get_running_loop().time() + POLL_SECONDS
        with suppress(InventoryUnavailable):  # `failure` has it, and the next commit tells those who wait
            self._apply(await self._shared.news(self._saved_at))
        heard.set()

    def _apply(self, news: News) -> None:
        for commit in news.commits:
            changed, gone = self._differences(commit.changed) if news.is_everything else (commit.changed, [])
            self._overtake(None if news.is_everything else self._keys_of(changed))
            for row in commit.seen:
                if (own := self.rows.get(row.ip)) and (later := _with_later_times(own, row)):
                    self._put(row.ip, later)
            for ip in gone:
                self._put(ip, None)
            for row in changed.rows:
                self._put(row.ip, row)
            self._remember_records(changed.records)
        self.horizon = news.horizon
        for ip in news.cleared:
            if ip in self.rows and not self.is_unsettled(ip):
                self._on_row(ip, self.rows[ip])
        self._on_news()

    def _put(self, ip: Ip, row: Row | None) -> None:
        """Keeps the times of a lease that was renewed here, and is still to be saved."""
        unsaved = self._seen.pop(ip, None)
        if row and unsaved and (later := _with_later_times(row, unsaved)):
            row = self._seen[ip] = later
        self._remember(ip, row)
        if not self.is_unsettled(ip):
            self._on_row(ip, row)

    def _differences(self, everything: Stored) -> tuple[Stored, list[Ip]]:
        """What must change here, and the addresses that the store does not have."""
        kept = {(type(each), each.mac) for each in everything.records}
        ours: list[Record] = [*self.nics.values(), *self.machines.values()]
        records = [type(each)(each.mac) for each in ours if (type(each), each.mac) not in kept]
        records += [each for each in everything.records if each != self.stored_for(each)]
        rows = [row for row in everything.rows if row != self.rows.get(row.ip) or row.ip in self.withheld]
        gone = self.rows.keys() - {row.ip for row in everything.rows}
        return Stored(sorted(rows, key=lambda row: row.at), records), list(gone)

    def _keys_of(self, changed: Stored) -> set[Ip | Mac]:
        rows = [*changed.rows, *filter(None, (self.rows.get(row.ip) for row in changed.rows))]
        keys: set[Ip | Mac] = {key for row in rows for key in (row.ip, row.mac) if key}
        return keys | {each.mac for each in changed.records}

    def _overtake(self, keys: set[Ip | Mac] | None) -> None:
        """Fails the waiting changes that were planned without this news; with None, all of them."""
        waiting: list[Change] = self._queue
        self._queue = []
        for change in waiting:
            if keys is not None and keys.isdisjoint(change.keys):
                self._queue.append(change)
            else:
                error = Overtaken("another head node keeps changing the same addresses; try again")
                self._fail(change, error, self.rows)


def _with_later_times(row: Row, seen: Row) -> Row | None:
    """None if `seen` is another holder's."""
    if row.mac != seen.mac or row.mac is None:
        return None
    return replace(row, at=max(row.at, seen.at), expires=max(row.expires, seen.expires))
