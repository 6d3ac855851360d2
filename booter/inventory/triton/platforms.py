"""Which OS each platform is. CNAPI is slow to say, so it is asked only about a new one."""

from cachetools import TTLCache

from booter.inventory.triton.last_known import MAX_PLATFORMS, LastKnown
from booter.napi_client.cnapi import CnapiClient
from booter.napi_client.flights import Flights
from booter.napi_client.records import PlatformRecord
from booter.napi_client.service import UpstreamError

LINUX, SMARTOS = "linux", "smartos"
UNLISTED_SECONDS = 60.0
PATIENCE_SECONDS = 28.0


class Platforms:
    def __init__(self, client: CnapiClient, last_known: LastKnown) -> None:
        self.listed: dict[str, PlatformRecord] = {}
        self._client = client
        self._last_known = last_known
        self._unlisted: TTLCache[str, bool] = TTLCache(MAX_PLATFORMS, UNLISTED_SECONDS)
        self._flights: Flights[None] = Flights("CNAPI")

    async def close(self) -> None:
        await self._flights.cancel()

    async def refresh(self, patience: float = PATIENCE_SECONDS) -> None:
        await self._flights.share("platforms", self._fetch, patience)

    async def is_linux(self, stamp: str) -> bool:
        if stamp not in self._last_known.systems and stamp not in self._unlisted:
            await self.refresh()
            self._unlisted[stamp] = True
        return self._last_known.systems.get(stamp) == LINUX

    async def _fetch(self) -> None:
        if not (listed := await self._client.platforms()):
            raise UpstreamError("CNAPI lists no platform at all")
        self.listed, known = listed, self._last_known.systems
        self._last_known.add_systems(
            {stamp: each.os or known.get(stamp, SMARTOS) for stamp, each in listed.items()}
        )
