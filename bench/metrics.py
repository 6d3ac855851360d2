"""What the metrics cost: per DHCP request, and per scrape of 1,000 racks with two networks each.

It opens no socket. Run it from the repository: .venv/bin/python -m bench.metrics
"""

import asyncio
import statistics
import tempfile
import time
import timeit
from pathlib import Path

from bench.racks import PURPOSES, RACKS, RUNS, prefix
from booter.dhcp.request import RequestKind
from booter.dhcp.wire import MessageType
from booter.journal.journal import Journal
from booter.meters import DhcpTraffic
from booter.metrics.scrape import Scraper
from tests.support.head import Head
from tests.support.sites import network, site


def microseconds_a_request():
    traffic, loop, ask, reply = (
        DhcpTraffic(),
        asyncio.get_running_loop(),
        RequestKind.DISCOVER,
        MessageType.OFFER,
    )
    read_at = loop.time()

    def count():
        """As DhcpServer does."""
        traffic.datagrams += 1
        traffic.requests[ask] += 1
        traffic.replies[reply] += 1
        traffic.latency.observe(loop.time() - read_at)

    return min(timeit.repeat(count, number=100_000, repeat=RUNS)) * 10


async def measure_scrape(scraper):
    """In ms of CPU: the whole, and the longest that it kept the loop from other work."""
    scrape, turns = asyncio.create_task(scraper.scrape()), []
    while not scrape.done():
        began = time.thread_time()
        await asyncio.sleep(0)
        turns.append((time.thread_time() - began) * 1000)
    return sum(turns), max(turns), len(scrape.result()) / 1000


async def main(directory):
    head = Head(directory)
    await head.start(
        site(
            *(
                network(f"{each}_rack_{rack}", prefix(each, rack))
                for each in PURPOSES
                for rack in range(RACKS)
            )
        )
    )
    scraper = Scraper(head.inventory, Journal(lambda *_: None))
    runs = [await measure_scrape(scraper) for _ in range(RUNS)]
    await head.stop()
    whole, longest, size = map(statistics.median, zip(*runs, strict=True))
    print(f"a request: {microseconds_a_request():.2f} µs")
    print(f"a scrape: {whole:.0f} ms for {size:.0f} kB, in turns of at most {longest:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
