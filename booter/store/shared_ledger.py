"""A ledger whose store other head nodes write to as well. docs/architecture.md has the reasoning."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Protocol, runtime_checkable

from msgspec import Struct

from booter.model.addresses import Ip
from booter.model.machine import Machine
from booter.store.errors import InventoryUnavailable
from booter.store.loss.lookout import DataLossGuard
from booter.store.protocol import Heads
from booter.store.records import AddressRecord, StaleRead, Store, Stored
from booter.store.watched_ledger import WatchedLedger, with_later_times

POLL_SECONDS = 0.1
REUSE_PATIENCE_SECONDS = 1.0


class Commit(Struct, frozen=True):
    changed: Stored
    seen: Sequence[AddressRecord] = ()


class Changes(Struct, frozen=True):
    commits: Sequence[Commit]  # the oldest first
    is_everything: bool  # its one commit is the whole database
    cleared: Collection[Ip]  # no longer withheld
    peers_synced_until: float


@runtime_checkable
class SharedStore(Store, Protocol):
    """Its `write` stores all of the changes, or raises Behind."""

    @property
    def heads(self) -> Heads: ...

    @property
    def guard(self) -> DataLossGuard: ...

    @property
    def quarantined(self) -> Mapping[Ip, int]: ...

    async def news(self, saved_at: float) -> Changes:
        """What other heads have committed. The call says that the last news has been applied.

        Every lease that this head renewed before `saved_at` has its times in the store.
        """

    def keep(self, renewal: AddressRecord) -> None:
        """It cannot be written now, and must outlast a restart until it is."""

    def interrupt(self) -> None:
        """Makes the call that is under way fail now."""


class SharedLedger(WatchedLedger):
    def __init__(
        self,
        store: SharedStore,
        on_row: Callable[[Ip, AddressRecord | None], None],
        on_machines: Callable[[Sequence[Machine]], None],
        on_news: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        super().__init__(store, store.guard, on_row, on_machines)
        self.quarantined, self.peers_synced_until = store.quarantined, 0.0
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
                while any(ip in self.quarantined for ip in ips):
                    await self._next_news.wait()

    def touch(self, row: AddressRecord) -> None:
        super().touch(row)
        if self.failure:
            self._shared.keep(row)

    async def _commit_forever(self) -> None:
        while not self._closing:
            if asyncio.get_running_loop().time() >= self._news_due:
                await self._hear()
            await self._commit()
            await self.guard.do_chores()
            await self._rest(self._news_due - asyncio.get_running_loop().time())
        await self._commit()

    async def _commit(self) -> bool:
        began = self._clock()
        while True:
            try:
                is_stored = await super()._commit()
                break
            except StaleRead:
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

    def _apply(self, news: Changes) -> None:
        for commit in news.commits:
            if news.is_everything:
                self._take_everything(commit.changed)
                continue
            self._overtake(self._keys_of(commit.changed))
            for row in commit.seen:
                if (own := self.rows.get(row.ip)) and (later := with_later_times(own, row)):
                    self._put(row.ip, later)
            self._take(commit.changed)
        self.peers_synced_until = news.peers_synced_until
        for ip in news.cleared:
            if ip in self.rows and not self.is_pending(ip):
                self._on_row(ip, self.rows[ip])
        self._on_news()

    def _keys_of(self, changed: Stored) -> set[Ip | str]:
        rows = [*changed.rows, *filter(None, (self.rows.get(row.ip) for row in changed.rows))]
        keys: set[Ip | str] = {key for row in rows for key in (row.ip, row.mac) if key}
        return keys | {record.key for record in changed.records}
