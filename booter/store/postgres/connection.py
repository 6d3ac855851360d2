"""A connection to PostgreSQL that never waits for long: a hung server counts as a stopped one."""

import asyncio
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from booter.model.refusal import BooterError
from booter.store.errors import InventoryUnavailable

TIMEOUT_SECONDS = 2.0
BULK_TIMEOUT_SECONDS = 60.0
BYTES_PER_SECOND = 250_000  # A large write is given more time.

_TICK_SECONDS = 0.25
_DEFAULTS = {
    "connect_timeout": "2",
    "target_session_attrs": "read-write",
    "fallback_application_name": "booter",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
}
# The server must give up on a lock before we give up on the server, or it would commit later, unheard.
# It must not keep a lock for a head that has vanished. An ACK needs a durable commit.
_SESSION = """SET lock_timeout = '1500ms'; SET idle_in_transaction_session_timeout = '10s';
    SET tcp_keepalives_idle = 2; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3;
    SET default_transaction_isolation = 'read committed'; SET extra_float_digits = 1; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'"""


class Rejected(InventoryUnavailable):
    """The server has refused one statement, as for a full disk. The connection is still good."""


class Duplicate(Rejected):
    """A unique index has refused the statement."""


class Unanswered(InventoryUnavailable):
    """The connection broke before the answer came, so the statement may have been carried out."""


class Connection:
    """Runs one call at a time. After an InventoryUnavailable other than Rejected, it must connect anew."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):  # Its message may quote the password.
            raise BooterError(
                "server.database is no URL that libpq reads; check the parameters after its ?"
            ) from None
        self._options: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8"}
        host = ":".join(str(given[key]) for key in ("host", "hostaddr", "port") if key in given)
        self.where = f"the database {given.get('dbname', 'of this user')} at {host or 'the local socket'}"
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self._has_hung = False

    @property
    def is_up(self) -> bool:
        return self._connection is not None

    async def connect(self) -> None:
        await self.close()
        try:
            self._connection = await psycopg.AsyncConnection.connect(autocommit=True, **self._options)
        except (psycopg.Error, OSError) as error:
            raise self._failure(str(error)) from None
        await self.run(_SESSION)

    async def run(
        self, sql: str, values: Mapping[str, object] | None = None, seconds: float = TIMEOUT_SECONDS
    ) -> list[Any]:
        """Runs a statement and returns its rows. It gives up after `seconds`."""
        if self._connection is None:
            raise self._failure("not connected")
        try:
            with self._watchdog(seconds):
                cursor = await self._connection.execute(sql, values)
                return await cursor.fetchall() if cursor.description else []
        except (psycopg.Error, OSError) as error:
            cause = f"no answer in {seconds:.0f} s" if self._has_hung else str(error).partition("\n")[0]
            kind = _kind_of(error)
            if not issubclass(kind, Rejected):
                await self.close()
            raise self._failure(cause, kind) from None

    def interrupt(self) -> None:
        """Makes the running call fail now. Cancelling it would wait for the server's answer."""
        with suppress(psycopg.Error, OSError):
            if self._connection:
                with socket.socket(fileno=os.dup(self._connection.fileno())) as duplicate:
                    duplicate.shutdown(socket.SHUT_RDWR)

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    @contextmanager
    def _watchdog(self, seconds: float) -> Iterator[None]:
        """Interrupts a call that takes too long. It counts ticks, so a busy loop is not held against it."""
        loop, self._has_hung = asyncio.get_running_loop(), False
        timer: asyncio.TimerHandle

        def tick(left: float) -> None:
            nonlocal timer
            if left > 0:
                timer = loop.call_later(_TICK_SECONDS, tick, left - _TICK_SECONDS)
            else:
                self._has_hung = True
                self.interrupt()

        timer = loop.call_later(_TICK_SECONDS, tick, seconds - _TICK_SECONDS)
        try:
            yield
        finally:
            timer.cancel()

    def _failure(
        self, cause: str, kind: type[InventoryUnavailable] = InventoryUnavailable
    ) -> InventoryUnavailable:
        return kind(
            f"cannot use {self.where}: {' '.join(cause.split())}; check PostgreSQL and server.database"
        )


def _kind_of(error: Exception) -> type[InventoryUnavailable]:
    if not isinstance(error, psycopg.Error) or (error.sqlstate or "08").startswith(("08", "57P")):
        return Unanswered  # The connection has broken, or the server is going down.
    if isinstance(error, psycopg.errors.LockNotAvailable | psycopg.errors.ReadOnlySqlTransaction):
        return InventoryUnavailable  # It is as good as hung, or another host is the primary now.
    return Duplicate if isinstance(error, psycopg.errors.UniqueViolation) else Rejected
