"""Passes each head's journal batches to the others, so that `explain` shows what all have seen."""

import asyncio
import zlib
from collections import deque
from contextlib import suppress

import msgspec

from booter.journal.journal import Journal
from booter.journal.store import Batch
from booter.store.errors import InventoryUnavailable
from booter.store.postgres.connection import Connection
from booter.store.protocol import Heads

EXCHANGE_SECONDS = 0.2
MAX_KEPT_BYTES = 64 << 20  # The database keeps this much, compressed, for heads that are away.
MAX_WAITING_BYTES = 32 << 20  # This head keeps this much while the database is away.
MAX_BATCHES_PER_READ = 20

# The counter's row lock has batches commit in the order of their numbers, so a reader skips none.
_SEND = f"""WITH size AS (UPDATE booter_journal_size SET bytes = bytes + %(size)s RETURNING bytes),
    pruned AS (DELETE FROM booter_journal WHERE ends_at < (SELECT bytes FROM size) - {MAX_KEPT_BYTES})
    INSERT INTO booter_journal SELECT bytes, %(me)s, %(batch)s FROM size"""
_RECEIVE = f"""WITH unread AS (
        SELECT ends_at, head, CASE WHEN head <> %(me)s THEN batch END AS batch FROM booter_journal
        WHERE ends_at > (SELECT journal_read FROM booter_heads WHERE address = %(me)s)
        ORDER BY ends_at LIMIT {MAX_BATCHES_PER_READ}),
    marked AS (UPDATE booter_heads SET journal_read = (SELECT max(ends_at) FROM unread)
        WHERE address = %(me)s AND EXISTS (SELECT FROM unread))
    SELECT head, batch FROM unread ORDER BY ends_at"""
_ROW_BYTES = 100  # A row costs this much beside its batch.


class JournalExchange:
    """Sends this head's batches and receives the others'. A batch that fails on its way is lost.

    It has a connection of its own, so that no ACK waits for it.
    """

    def __init__(self, url: str, address: str, journal: Journal, heads: Heads) -> None:
        self._connection, self._address = Connection(url), address
        self._journal, self._heads = journal, heads
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._closing = asyncio.Event()
        journal.share_with(self._add)
        self._task = asyncio.create_task(self._exchange_until_closed())

    async def close(self) -> None:
        self._journal.share_now()
        self._closing.set()
        if self._heads.failure:
            self._connection.interrupt()
        await self._task
        await self._connection.close()

    def _add(self, batch: Batch) -> None:
        self._waiting.append(data := msgspec.json.encode(batch))
        self._waiting_bytes += len(data)
        while self._waiting_bytes > MAX_WAITING_BYTES:
            self._take()

    def _take(self) -> bytes:
        self._waiting_bytes -= len(data := self._waiting.popleft())
        return data

    async def _exchange_until_closed(self) -> None:
        while not self._closing.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(EXCHANGE_SECONDS):
                    await self._closing.wait()
            if self._heads.failure:
                await self._connection.close()
                continue
            with suppress(InventoryUnavailable):  # The store reports an outage.
                if not self._connection.is_up:
                    await self._connection.connect()
                    await self._connection.run("SET synchronous_commit = off")
                await self._send()
                while not self._closing.is_set() and await self._receive() == MAX_BATCHES_PER_READ:
                    await self._send()

    async def _send(self) -> None:
        for _ in range(len(self._waiting)):
            if self._waiting:
                batch = await asyncio.to_thread(zlib.compress, self._take(), 1)
                await self._connection.run(
                    _SEND, {"me": self._address, "size": len(batch) + _ROW_BYTES, "batch": batch}
                )

    async def _receive(self) -> int:
        rows = await self._connection.run(_RECEIVE, {"me": self._address})
        for head, data in rows:
            with suppress(zlib.error, msgspec.DecodeError):  # A newer booter may have stages that we lack.
                if data is not None:
                    await self._journal.take_in(head, msgspec.json.decode(zlib.decompress(data), type=Batch))
        return len(rows)
