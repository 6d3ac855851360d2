"""A versioned SQLite file, used from a thread of its own so that the loop never waits for the disk."""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import TypeVar

from msgspec import MsgspecError

from booter.model.refusal import BooterError

T = TypeVar("T")
Migration = Sequence[str]  # statements; a released migration is never edited

ROWS_PER_STATEMENT = 100


def execute_rows(connection: sqlite3.Connection, statement: str, rows: Sequence[Sequence[object]]) -> None:
    """The rows stand where the statement has {rows}.

    With executemany, this thread would take the interpreter's lock from the DHCP loop for each row.
    """
    for at in range(0, len(rows), ROWS_PER_STATEMENT):
        some = rows[at : at + ROWS_PER_STATEMENT]
        marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        connection.execute(statement.format(rows=f"VALUES {marks}"), [*chain.from_iterable(some)])


class Database:
    def __init__(
        self,
        path: Path,
        migrations: Sequence[Migration],
        failure: type[BooterError],
        *,
        read_only: bool = False,
        durable: bool = True,
    ) -> None:
        """Without `durable`, a power cut may lose the last commits, but leaves the file whole."""
        self._failure = failure
        self._durable = durable
        self._path = path
        self._read_only = read_only
        self._migrations = migrations
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sqlite")
        self._connection: sqlite3.Connection | None = None

    async def transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` in one transaction, which is on disk when this returns."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._transact, work)
        except (sqlite3.Error, OSError, ValueError, MsgspecError) as error:  # the last two: an edited row
            raise self._failure(
                f"cannot use {self._path}: {error}; check the file, its permissions and the disk's free space"
            ) from error

    async def close(self) -> None:
        if self._connection:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._connection.close)
        self._thread.shutdown()

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if self._connection is None:
            self._connection = self._connect_read_only() if self._read_only else self._connect()
        with self._connection as connection:
            connection.execute("BEGIN" if self._read_only else "BEGIN IMMEDIATE")
            if self._read_only:
                self._version(connection)
            return work(connection)

    def _connect_read_only(self) -> sqlite3.Connection:
        # Unless the file is declared immutable, even a reader leaves a log and its index beside it.
        mode = "mode=ro" if os.path.exists(f"{self._path}-wal") else "mode=ro&immutable=1"
        return sqlite3.connect(f"{self._path.as_uri()}?{mode}", uri=True, isolation_level=None, timeout=2)

    def _connect(self) -> sqlite3.Connection:
        os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        connection = sqlite3.connect(self._path, isolation_level=None, timeout=2)
        try:
            self._migrate(connection)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _version(self, connection: sqlite3.Connection) -> int:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        latest = len(self._migrations)
        if version > latest:
            raise self._failure(
                f"{self._path} has schema version {version}, and this booter reads up to {latest}; "
                "upgrade booter"
            )
        return int(version)

    def _migrate(self, connection: sqlite3.Connection) -> None:
        if (version := self._version(connection)) < (latest := len(self._migrations)):
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for migration in self._migrations[version:]:
                    for statement in migration:
                        connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {latest}")
