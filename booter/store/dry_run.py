"""A store that starts from the database or this head's replica of it, and keeps every change in memory."""

import os
from collections.abc import Callable, Collection, Sequence

from booter.model.site import Server
from booter.store.errors import InventoryUnavailable
from booter.store.records import AddressRecord, Stored, Write
from booter.store.replica import REPLICA_NAME, Replica
from booter.store.sqlite import DATABASE_NAME, SqliteStore


class DryRunStore:
    def __init__(self, server: Server, warn: Callable[[str], None]) -> None:
        self._server = server
        self._warn = warn

    async def load(self) -> Stored:
        kind, name = (Replica, REPLICA_NAME) if self._server.database else (SqliteStore, DATABASE_NAME)
        store = kind(self._server.state_dir, read_only=True)
        try:
            os.stat(self._server.state_dir / name)
            return await store.load()
        except (FileNotFoundError, NotADirectoryError):
            return Stored()
        except (OSError, InventoryUnavailable) as error:
            self._warn(f"every node counts as new, since the addresses cannot be read: {error}")
            return Stored()
        finally:
            await store.close()

    async def write(self, changes: Sequence[Write], seen: Collection[AddressRecord]) -> list[Stored | None]:
        return [None] * len(changes)

    async def close(self) -> None:
        """`load` leaves nothing open."""
