"""Lets concurrent requests for the same thing share one call."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from booter.napi_client.client import NapiError

T = TypeVar("T")

MAX_FLIGHTS = 4096


class Flights(Generic[T]):
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._tasks

    async def share(self, key: Hashable, call: Callable[[], Coroutine[Any, Any, T]], patience: float) -> T:
        """Join the call for `key`, or start it. It goes on after a caller's patience has run out."""
        task = self._tasks.get(key)
        if task is None:
            if len(self._tasks) >= MAX_FLIGHTS:
                raise NapiError(f"{MAX_FLIGHTS} calls are already waiting for NAPI")
            task = self._tasks[key] = asyncio.create_task(call())
            task.add_done_callback(lambda _: self._land(key))
        await asyncio.wait([task], timeout=patience)
        if not task.done():
            raise NapiError(f"NAPI has not answered in {patience:g} s")
        return task.result()

    async def cancel(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _land(self, key: Hashable) -> None:
        task = self._tasks.pop(key)
        if not task.cancelled():
            task.exception()  # every caller may have left, and asyncio would log it as unheard
