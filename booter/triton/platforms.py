"""Which OS each platform is. CNAPI is slow to say, so it is asked only when nothing else tells."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

from cachetools import TTLCache

from booter.napi_client.cnapi import CnapiClient
from booter.napi_client.flights import SingleFlight
from booter.napi_client.records import PlatformRecord
from booter.napi_client.service import UpstreamError
from booter.triton.cache import MAX_PLATFORMS, TritonCache
from booter.triton.paths import images

LINUX, SMARTOS = "linux", "smartos"
UNLISTED_SECONDS = 60.0
PATIENCE_SECONDS = 28.0


def system_on_disk(stamp: str, root: Path) -> str | None:
    """Returns the OS of the platform's kernel under root, if it has just one."""
    found = [name for name in (LINUX, SMARTOS) if os.path.isfile(root / images(stamp, name == LINUX).kernel)]
    return found[0] if len(found) == 1 else None


class Platforms:
    def __init__(self, client: CnapiClient, cache: TritonCache, root: Callable[[], Path]) -> None:
        self.listed: dict[str, PlatformRecord] = {}
        self._client = client
        self._cache = cache
        self._root = root
        self._unlisted: TTLCache[str, bool] = TTLCache(MAX_PLATFORMS, UNLISTED_SECONDS)
        self._flights: SingleFlight[None] = SingleFlight("CNAPI")

    async def close(self) -> None:
        await self._flights.cancel()

    async def refresh(self, patience: float = PATIENCE_SECONDS) -> None:
        await self._flights.share("platforms", self._fetch, patience)

    async def is_linux(self, stamp: str) -> bool:
        system = self._cache.systems.get(stamp)
        if system := system or await asyncio.to_thread(system_on_disk, stamp, self._root()):
            return system == LINUX
        if stamp not in self._unlisted:
            await self.refresh()
            self._unlisted[stamp] = True
        return self._cache.systems.get(stamp) == LINUX

    async def _fetch(self) -> None:
        if not (listed := await self._client.platforms()):
            raise UpstreamError("CNAPI lists no platform at all")
        self.listed, known = listed, self._cache.systems
        self._cache.add_systems(
            {stamp: platform.os or known.get(stamp, SMARTOS) for stamp, platform in listed.items()}
        )
