"""A hall's nodes are switched on together, and each boots as far as its script."""

import asyncio
import gc
import resource
import time
from contextlib import closing

from bench import servers
from bench.figures import Figure
from bench.firmware import Relays, boot
from bench.hall import Hall

NODES, HALL = 10_000, Hall(racks=200)
WITHIN_SECONDS = 1.0
PATIENCE_SECONDS = 300


def measure(rig):
    with servers.booter(rig, HALL):
        ours, our_retries = rig.on_the_floor(_power_on())
    with servers.kea(rig, HALL, boots=True), servers.nginx(rig):
        theirs, their_retries = rig.on_the_floor(_power_on())
    yield Figure("10,000 nodes powered on: s to the last script", ours, theirs, "Kea with nginx", at_most=1)
    yield Figure("their retries with booter", our_retries)
    yield Figure("their retries with Kea and nginx", their_retries)


async def _power_on():
    async def switch_on(node):
        await asyncio.sleep(WITHIN_SECONDS * node / NODES)
        await boot(node, relays)

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.disable()  # its pauses would be taken for the server's
    try:
        with closing(Relays(HALL)) as relays:
            began = time.perf_counter()
            await asyncio.wait_for(asyncio.gather(*map(switch_on, range(NODES))), PATIENCE_SECONDS)
            return time.perf_counter() - began, relays.retries
    finally:
        gc.enable()
