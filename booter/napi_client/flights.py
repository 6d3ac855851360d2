"""Lets concurrent requests for the same thing share one call."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, Generic, TypeVar

from booter.napi_client.service import UpstreamError

T = TypeVar("T")

MAX_FLIGHTS = 4096


class SingleFlight(Generic[T]):
    def __init__(self, service: str = "NAPI") -> None:
        self._service = service
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._tasks

    def start(self, key: Hashable, call: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        """The call for `key` that is under way, or a new one."""
        task = self._tasks.get(key)
        if task is None or task.done():
            if len(self._tasks) >= MAX_FLIGHTS:
                raise UpstreamError(f"{MAX_FLIGHTS} calls are already waiting for {self._service}")
            task = self._tasks[key] = asyncio.create_task(call())
            task.add_done_callback(partial(self._land, key))
        return task

    async def wait(self, task: asyncio.Task[T], patience: float) -> T:
        """The call goes on after a caller's patience has run out."""
        if not task.done():
            await asyncio.wait([task], timeout=patience)
        if not task.done():
            raise UpstreamError(f"{self._service} has not answered in time")
        return task.result()

    async def share(self, key: Hashable, call: Callable[[], Coroutine[Any, Any, T]], patience: float) -> T:
        return await self.wait(self.start(key, call), patience)

    async def cancel(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _land(self, key: Hashable, task: asyncio.Task[T]) -> None:
        if self._tasks.get(key) is task:
            del self._tasks[key]
        if not task.cancelled():
            task.exception()  # every caller may have left, and asyncio would log it as unheard
