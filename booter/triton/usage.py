"""The admin networks' use as last counted in NAPI, for a caller that asks often and cannot wait."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress

from booter.inventory.protocol import Usage
from booter.meters import Meters
from booter.model.allocation import Address
from booter.model.network import Network
from booter.model.site import Site
from booter.napi_client.flights import SingleFlight
from booter.napi_client.napi import NapiClient
from booter.napi_client.service import UpstreamError
from booter.triton.admin_pool import AdminPool
from booter.triton.networks import usage_of
from booter.turns import in_batches

RECOUNT_SECONDS = 300.0  # A count lists every NIC, so it is made seldom.
RETRY_SECONDS = 60.0
PATIENCE_SECONDS = 0.5

_COUNT = "count"


class UsageCounter:
    """Counts only when asked, so a site that nobody watches pays nothing."""

    def __init__(self, site: Callable[[], Site], pool: AdminPool, meters: Meters) -> None:
        self._site = site
        self._pool = pool
        self._meters = meters
        self._freshness = meters.caches["addresses"]
        self._freshness.refresh_seconds = RECOUNT_SECONDS
        self._usage: Mapping[str, Usage] = {}
        self._networks: tuple[Network, ...] = ()  # The latest try was for these.
        self._due_at = 0.0
        self._flights: SingleFlight[None] = SingleFlight()

    async def close(self) -> None:
        await self._flights.cancel()

    async def usage(self) -> Mapping[str, Usage]:
        """Returns the last count, or nothing. The cache's NICs could make a full network look free."""
        is_due = time.monotonic() >= self._due_at or self._networks != self._pool.networks
        if is_due and self._pool.uuids and _COUNT not in self._flights:
            with suppress(UpstreamError):  # The meters have the failure, and the last count stands.
                await self._flights.share(_COUNT, self._count, PATIENCE_SECONDS)
        return self._usage

    async def _count(self) -> None:
        site, self._networks = self._site(), self._pool.networks
        assert site.napi
        try:
            # A client of its own, so that a slow list is not taken for a NAPI that hangs.
            async with NapiClient(site.napi, 1, self._meters) as napi:
                nics = await napi.nics_on(self._pool.uuids)
        finally:
            self._due_at = time.monotonic() + RETRY_SECONDS
        held: defaultdict[str, list[Address]] = defaultdict(list)
        async for some in in_batches(nics):
            for nic in some:
                if (ip := nic.address) and (network := site.topology.network_at(ip)):
                    held[network.name].append(Address(ip, network))
        usage: dict[str, Usage] = {}
        for network in site.networks:
            usage |= usage_of([network], held[network.name])
            await asyncio.sleep(0)
        self._usage, self._due_at = usage, time.monotonic() + RECOUNT_SECONDS
        self._freshness.confirm()
