"""Keeps this head's replica. One that cannot be kept true is deleted, and no boot waits for that."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from pathlib import Path

from booter.store.errors import InventoryUnavailable
from booter.store.records import AddressRecord, Stored
from booter.store.replica import Replica


class LocalReplica:
    """Wraps a Replica so that its failures are warnings, and never raised."""

    def __init__(self, state_dir: Path, source: str, warn: Callable[[str], None]) -> None:
        self._source, self._warn = source, warn
        self._replica = Replica(state_dir)
        self._is_kept = False

    async def load(self) -> Stored | None:
        """Returns the replica's contents, or None unless it is a copy of this database."""
        async with self._or_discard():
            if await self._replica.source() == self._source:
                self._is_kept = True
                return await self._replica.load()
        return None

    async def of_any_database(self) -> Stored:
        """Returns what the replica holds, even if server.database has changed since."""
        async with self._or_discard():
            return await self._replica.load()
        return Stored()

    async def renewals(self) -> list[AddressRecord]:
        await self.save()
        async with self._or_discard():
            return await self._replica.renewals()
        return []

    async def become(self, stored: Stored) -> None:
        async with self._or_discard():
            await self._replica.become(self._source, stored)
            self._is_kept = True

    def add(self, change: Stored, seen: Collection[AddressRecord]) -> None:
        if self._is_kept:
            self._replica.add(change, seen)

    def add_renewal(self, row: AddressRecord) -> None:
        if self._is_kept:
            self._replica.add_renewal(row)

    async def save(self) -> None:
        async with self._or_discard():
            await self._replica.save()

    async def close(self) -> None:
        await self.save()
        await self._replica.close()

    @asynccontextmanager
    async def _or_discard(self) -> AsyncIterator[None]:
        try:
            yield
        except InventoryUnavailable as error:
            self._is_kept = False
            await self._replica.discard()
            self._warn(f"this head may not be able to start while the database is down: {error}")
