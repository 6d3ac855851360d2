"""A costly value that all viewers share, made anew only while someone asks for it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")

REST_FACTOR = 9  # so making it takes a tenth of the loop's time, and less of a busy loop's
MAX_REST_SECONDS = 60.0


class Cached(Generic[T]):
    def __init__(
        self, make: Callable[[], Awaitable[T]], min_rest: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.latest: T | None = None
        self._make = make
        self._min_rest = min_rest
        self._clock = clock
        self._making: asyncio.Task[None] | None = None
        self._began = 0.0
        self._due = float("-inf")

    @property
    def busy_seconds(self) -> float:
        """For how long the next value has been in the making."""
        return self._clock() - self._began if self._making else 0.0

    async def get(self, patience: float) -> T | None:
        """Returns the latest value. It waits for a new one until `patience` seconds after that was begun."""
        if self._making is None and self._clock() >= self._due:
            self._began = self._clock()
            self._making = asyncio.create_task(self._renew())
        if self._making and self.busy_seconds < patience:
            await asyncio.wait([self._making], timeout=patience - self.busy_seconds)
        return self.latest

    async def close(self) -> None:
        if self._making:
            self._making.cancel()
            await asyncio.wait([self._making])

    async def _renew(self) -> None:
        try:
            self.latest = await self._make()
        finally:  # a failure earns a rest too
            rest = min(self.busy_seconds * REST_FACTOR, MAX_REST_SECONDS)
            self._making, self._due = None, self._clock() + max(rest, self._min_rest)
