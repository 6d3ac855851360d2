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
        """Returns the call for `key` that is under way, or starts one."""
        task = self._tasks.get(key)
        if task is None or task.done():
            if len(self._tasks) >= MAX_FLIGHTS:
                raise UpstreamError(f"{MAX_FLIGHTS} calls are already waiting for {self._service}")
            task = self._tasks[key] = asyncio.create_task(call())
            task.add_done_callback(partial(self._land, key))
        return task

    async def wait(self, task: asyncio.Task[T], timeout: float) -> T:
        """Returns the call's result. After `timeout` it raises UpstreamError, but the call goes on."""
        if not task.done():
            await asyncio.wait([task], timeout=timeout)
        if not task.done():
            raise UpstreamError(f"{self._service} has not answered in time")
        return task.result()

    async def share(self, key: Hashable, call: Callable[[], Coroutine[Any, Any, T]], timeout: float) -> T:
        """Joins or starts the call for `key`, and waits for it."""
        return await self.wait(self.start(key, call), timeout)

    async def cancel(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _land(self, key: Hashable, task: asyncio.Task[T]) -> None:
        if self._tasks.get(key) is task:
            del self._tasks[key]
        if not task.cancelled():
            task.exception()  # Every caller may have left, and asyncio would log it as never retrieved.
