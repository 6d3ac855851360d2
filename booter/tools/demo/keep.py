"""Keeps the demo's machines booting, so that the status page has something to show."""

import asyncio
import os
import random
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import aiohttp

from booter.model.addresses import Mac
from booter.model.refusal import BooterError
from booter.tools.demo import node
from booter.tools.demo.hall import BUSY_RACKS, WITHOUT_TFTP, more_site
from booter.tools.demo.run import Demo, relay_of
from booter.tools.simulated.firmware import Options
from booter.tools.simulated.relay import Relay

# Fifty machines at this pace make about one boot a second.
POWER_ON_SECONDS = (0.0, 12.0)
STEP_SECONDS = (1.5, 3.0)
UPTIME_SECONDS = (3.0, 45.0)
RETRY_SECONDS = 4.0
MAX_BOOT_SECONDS = 60.0
MAX_LOG_BYTES = 10 << 20


async def keep_booting(demo: Demo, stop: asyncio.Event) -> None:
    with demo.site_file.open("a") as site_file:
        site_file.write(more_site())
    await demo.reload()
    async with AsyncExitStack() as relays, asyncio.TaskGroup() as group:
        tasks = [group.create_task(_keep_short(demo.log_file))]
        for rack in BUSY_RACKS:
            relay = await relays.enter_async_context(relay_of(rack, demo.server))
            tasks += [
                group.create_task(_power_cycle(mac, firmware, relay, demo.server.tftp_port))
                for mac, firmware in rack.machines.items()
            ]
        await stop.wait()
        for task in tasks:
            task.cancel()


async def _power_cycle(mac: Mac, firmware: Options, relay: Relay, tftp_port: int) -> None:
    await asyncio.sleep(random.uniform(*POWER_ON_SECONDS))
    while True:
        has_booted = await _try_to_boot(mac, firmware, relay, tftp_port)
        await asyncio.sleep(random.uniform(*UPTIME_SECONDS) if has_booted else RETRY_SECONDS)


async def _try_to_boot(mac: Mac, firmware: Options, relay: Relay, tftp_port: int) -> bool:
    # The user may break the site on purpose, to see what the page makes of it.
    with suppress(BooterError, OSError, aiohttp.ClientError):
        async with asyncio.timeout(MAX_BOOT_SECONDS):
            if mac != WITHOUT_TFTP:
                return bool(await node.boot(mac, firmware, relay, tftp_port, random.uniform(*STEP_SECONDS)))
            await node.lease(mac, firmware, relay)
    return False


async def _keep_short(log_file: Path) -> None:
    while True:
        await asyncio.sleep(60)
        with suppress(FileNotFoundError):
            if log_file.stat().st_size > MAX_LOG_BYTES:
                os.truncate(log_file, 0)
