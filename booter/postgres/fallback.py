"""Keeps this head's replica. One that cannot be kept true is deleted, and no boot waits for that."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from pathlib import Path

from booter.atomic import replace_file
from booter.inventory.backup_file import encode_backup
from booter.inventory.local.replica import Replica
from booter.inventory.local.rows import Row, Stored
from booter.inventory.protocol import InventoryUnavailable

RESCUE_NAME = "before-loss.backup"


class Fallback:
    def __init__(self, state_dir: Path, source: str, warn: Callable[[str], None]) -> None:
        self._state_dir, self._source, self._warn = state_dir, source, warn
        self._replica = Replica(state_dir)
        self._is_kept = False

    async def load(self) -> Stored | None:
        async with self._or_discard():
            if await self._replica.source() == self._source:
                self._is_kept = True
                return await self._replica.load()
        return None

    async def become(self, stored: Stored) -> None:
        async with self._or_discard():
            if await self._replica.source() == self._source:
                await self._rescue_what_is_lost(stored)
        async with self._or_discard():
            await self._replica.become(self._source, stored)
            self._is_kept = True

    def add(self, change: Stored, seen: Collection[Row]) -> None:
        if self._is_kept:
            self._replica.add(change, seen)

    async def save(self) -> None:
        async with self._or_discard():
            await self._replica.save()

    async def close(self) -> None:
        await self.save()
        await self._replica.close()

    async def _rescue_what_is_lost(self, stored: Stored) -> None:
        """booter deletes no row, so one that is gone means an emptied or rolled-back database."""
        known = await self._replica.addresses()
        if not (lost := await asyncio.to_thread(known.difference, (str(row.ip) for row in stored.rows))):
            return
        file, before = self._state_dir / RESCUE_NAME, await self._replica.load()
        try:
            await asyncio.to_thread(
                lambda: replace_file(file, encode_backup(before, {}), 0o600, durable=True)
            )
            remedy = f"to have them back, run 'booter restore --force {file}'"
        except OSError as error:
            remedy = f"they could not be saved in {file}: {error.strerror}"
        self._warn(
            f"{self._source} has lost {len(lost)} addresses that this head knew, such as {min(lost)}, "
            f"and they may be given to other nodes; {remedy}"
        )

    @asynccontextmanager
    async def _or_discard(self) -> AsyncIterator[None]:
        try:
            yield
        except InventoryUnavailable as error:
            self._is_kept = False
            await self._replica.discard()
            self._warn(f"this head may not be able to start while the database is down: {error}")
