"""The admin pool and its networks: asked for seldom, and never forgotten."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from cachetools import TTLCache

from booter.inventory.triton.last_known import LastKnown
from booter.model.network import Network
from booter.model.place import Place
from booter.napi_client.client import NapiClient, NapiError
from booter.napi_client.flights import Flights
from booter.napi_client.records import AdminNetworks

REFRESH_SECONDS = 60.0
EARLY_REFRESH_SECONDS = 5.0  # the least time between refreshes, whatever unknown racks send
ANEW_SECONDS = 1.0  # the same, when a stale answer would give a node the wrong network for good
PATIENCE_SECONDS = 2.0

_POOL = "admin"


class AdminPool:
    def __init__(
        self,
        client: NapiClient,
        last_known: LastKnown,
        on_change: Callable[[], None],
        warn: Callable[[str], None],
    ) -> None:
        self.networks: tuple[Network, ...] = ()
        self.uuids: dict[str, str] = {}  # by network name
        self.failure: str | None = "NAPI has not yet listed its admin networks"
        self._client = client
        self._last_known = last_known
        self._on_change = on_change
        self._warn = warn
        self._recent: TTLCache[str, AdminNetworks | None] = TTLCache(1, EARLY_REFRESH_SECONDS)
        self._flights: Flights[None] = Flights()
        self._asked_at = float("-inf")
        self._refresher: asyncio.Task[None] | None = None

    async def open(self) -> None:
        if self._last_known.networks:
            self._adopt(self._last_known.networks)
        await self.refresh(patience=0.5 if self.networks else PATIENCE_SECONDS)
        self._refresher = asyncio.create_task(self._refresh_forever())

    async def close(self) -> None:
        if self._refresher:
            self._refresher.cancel()
        await self._flights.cancel()

    async def refresh(self, patience: float = PATIENCE_SECONDS) -> None:
        if _POOL not in self._recent:
            with suppress(NapiError):  # out of patience: the old networks stand meanwhile
                await self._flights.share(_POOL, self._fetch, patience)

    async def refresh_anew(self, patience: float) -> None:
        """Wait for an answer that NAPI gives after this call began."""
        began = time.monotonic()
        await asyncio.sleep(max(0, self._asked_at + ANEW_SECONDS - began))
        if self._asked_at < began or _POOL in self._flights:
            self._recent.clear()
            await self.refresh(patience)

    def target(self, place: Place) -> str:
        """What to provision from: the pool for a rack, so that NAPI tries each of its networks."""
        pool = self._last_known.networks and self._last_known.networks.pool
        target = pool.uuid if pool and place.rack else self.uuids.get(place.networks[0].name)
        if target is None:
            raise NapiError(f"{place} has just left NAPI")
        return target

    async def _refresh_forever(self) -> None:
        while True:
            await asyncio.sleep(EARLY_REFRESH_SECONDS if self.failure else REFRESH_SECONDS)
            await self.refresh()

    async def _fetch(self) -> None:
        self._asked_at = time.monotonic()
        try:
            answer = self._recent[_POOL] = await self._client.admin_networks()
        except NapiError as error:
            self._recent[_POOL] = None
            if str(error) != self.failure:
                self._warn(f"{error}; the {len(self.networks)} admin networks last heard of stay in force")
            self.failure = str(error)
            return
        self.failure = None
        if answer != self._last_known.networks:
            self._last_known.set_networks(answer)
            self._adopt(answer)

    def _adopt(self, answer: AdminNetworks) -> None:
        networks, self.uuids = [], {}
        names = Counter(record.name for record in answer.networks)
        for record in answer.networks:
            name = record.name if names[record.name] == 1 else record.uuid
            try:
                networks.append(record.to_network(name))
                self.uuids[name] = record.uuid
            except ValueError as error:
                self._warn(f"NAPI's network {name} ({record.nic_tag}) is left out: {error}")
        if not networks:
            self._warn("NAPI has no network named admin and no pool of that name, so no node can boot")
        self.networks = tuple(networks)
        self._on_change()
