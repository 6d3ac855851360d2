"""One daemon's metrics in Prometheus's text format."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from prometheus_client.exposition import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from booter.inventory.protocol import Inventory
from booter.journal.journal import Journal
from booter.metrics.families import fixed_families
from booter.metrics.networks import NETWORK_FAMILIES
from booter.turns import in_turns

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass
class _Collected(Collector):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Scraper:
    def __init__(self, inventory: Inventory, journal: Journal) -> None:
        self._inventory = inventory
        self._journal = journal
        self._one_at_a_time = asyncio.Lock()  # or DHCP would wait for a slice of each

    async def scrape(self) -> bytes:
        async with self._one_at_a_time:
            usage = await self._inventory.recent_usage()
            counted = [
                (each, usage[each.name]) for each in self._inventory.site.networks if each.name in usage
            ]
            losses = len(archive.losses()) if (archive := self._inventory.archive) else 0
            parts = [generate_latest(_Collected(fixed_families(self._journal, losses)))]
            # In slices and not on a thread, for which the loop would wait at each system call.
            for family_of in NETWORK_FAMILIES:
                await asyncio.sleep(0)
                parts.append(heading := generate_latest(_Collected([family_of([])])))
                async for some in in_turns(counted):
                    parts.append(generate_latest(_Collected([family_of(some)])).removeprefix(heading))
            return b"".join(parts)
