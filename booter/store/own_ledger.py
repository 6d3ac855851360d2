"""A ledger on this head's own SQLite file, which it checks on between commits."""

import time
from collections.abc import Callable, Sequence

from booter.model.addresses import Ip
from booter.model.machine import Machine
from booter.store.ledger import Ledger
from booter.store.records import AddressRecord, StaleRead, Store
from booter.store.watched_ledger import WatchedLedger
from booter.store.watched_sqlite import WatchedSqlite

CHECK_SECONDS = 1.0


def ledger_on(
    store: Store,
    on_row: Callable[[Ip, AddressRecord | None], None] = lambda *_: None,
    on_machines: Callable[[Sequence[Machine]], None] = lambda _: None,
) -> Ledger:
    """Returns the ledger for a store that no other head writes to."""
    if isinstance(store, WatchedSqlite):
        return OwnLedger(store, on_row, on_machines)
    return Ledger(store, on_row, on_machines)


class OwnLedger(WatchedLedger):
    def __init__(
        self,
        store: WatchedSqlite,
        on_row: Callable[[Ip, AddressRecord | None], None],
        on_machines: Callable[[Sequence[Machine]], None],
    ) -> None:
        super().__init__(store, store.guard, on_row, on_machines)
        self._own = store
        self._check_due = time.monotonic() + CHECK_SECONDS

    @property
    def failure(self) -> str | None:
        return self._own.failure

    async def _commit_forever(self) -> None:
        await super()._commit_forever()
        await self._check()  # Closing would write the log into whatever file is there by now.

    async def _rest(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while True:
            if time.monotonic() >= self._check_due:
                await self._check()
                await self.guard.do_chores()
            await super()._rest(min(until, self._check_due) - time.monotonic())
            if self._queue or self._closing or time.monotonic() >= until:
                return

    async def _commit(self) -> bool:
        while True:
            try:
                return await super()._commit()
            except StaleRead:
                await self._check()

    async def _check(self) -> None:
        if (everything := await self._own.check()) is not None:
            self._take_everything(everything)
        self._check_due = time.monotonic() + CHECK_SECONDS
