"""The ways in which a store, or a service in its place, can fail."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from booter.model.refusal import BooterError

T = TypeVar("T")

MAX_TRIES = 8


class InventoryUnavailable(BooterError):
    """The inventory could not be asked, or could not store. It never means "no such node"."""


class WriteConflict(InventoryUnavailable):
    """Another head node changed the same thing first. Nothing was stored, and this head has caught up."""


async def retry_on_conflict(work: Callable[[], Awaitable[T]]) -> T:
    """Runs `work` again after each WriteConflict, up to MAX_TRIES times in all."""
    for _ in range(MAX_TRIES - 1):
        with suppress(WriteConflict):
            return await work()
    return await work()
