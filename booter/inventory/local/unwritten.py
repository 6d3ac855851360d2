"""A store that starts from the database as it stands, and keeps every change in memory."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from booter.inventory.local.rows import Row, Stored, Write
from booter.inventory.local.sqlite_store import DATABASE_NAME, SqliteStore
from booter.inventory.protocol import InventoryUnavailable


class Unwritten:
    def __init__(self, state_dir: Path, warn: Callable[[str], None]) -> None:
        self._state_dir = state_dir
        self._warn = warn

    async def load(self) -> Stored:
        store = SqliteStore(self._state_dir, read_only=True)
        try:
            os.stat(self._state_dir / DATABASE_NAME)
            return await store.load()
        except (FileNotFoundError, NotADirectoryError):
            return Stored()
        except (OSError, InventoryUnavailable) as error:
            self._warn(f"every node counts as new, since the addresses cannot be read: {error}")
            return Stored()
        finally:
            await store.close()

    async def write(self, changes: Sequence[Write], seen: Collection[Row]) -> list[Stored | None]:
        return [None] * len(changes)

    async def close(self) -> None:
        """`load` leaves nothing open."""
