"""Cuts long work into batches, since DHCP waits for the loop that it runs on."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

T = TypeVar("T")

ITEMS_A_TURN = 250


async def in_batches(items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    """Yields the items in batches, and lets other tasks run between them."""
    for at in range(0, len(items), ITEMS_A_TURN):
        if at:
            await asyncio.sleep(0)
        yield items[at : at + ITEMS_A_TURN]
