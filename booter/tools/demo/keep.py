"""Keeps the demo's machines booting, so that the status page has something to show."""

import asyncio
import os
import random
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import aiohttp

from booter.model.addresses import Ip, Mac
from booter.model.refusal import BooterError
from booter.tools.demo import node
from booter.tools.demo.run import Demo, relay_of
from booter.tools.demo.site import RACKS, SimulatedRack, machines
from booter.tools.simulated.firmware import BIOS, UEFI_HTTP, UEFI_PXE, Options
from booter.tools.simulated.relay import SimulatedRelay

_FIRMWARES = (BIOS, UEFI_PXE, UEFI_HTTP) * 4

# Rack 102 has more machines than addresses. Rack 103's switch relays nothing.
_FAULTY_RACKS = """
[networks.admin_rack_102]
subnet = "127.65.102.0/24"
gateways = ["127.65.102.1"]
ranges = [{ start = "127.65.102.10", end = "127.65.102.19" }]

[racks.103]
relays = ["127.255.0.103"]

[networks.admin_rack_103]
subnet = "127.65.103.0/24"
gateways = ["127.65.103.1"]
"""

_SILENT_RACK = SimulatedRack("103", Ip.parse("127.255.0.103"), machines(5, *_FIRMWARES[:8]))

BUSY_RACKS = (
    *(
        SimulatedRack(rack.circuit_id, rack.giaddr, machines(number, *_FIRMWARES))
        if rack.is_in_site
        else rack
        for number, rack in enumerate(RACKS, 1)
    ),
    SimulatedRack("102", Ip.parse("127.65.102.1"), machines(4, *_FIRMWARES)),
)

WITHOUT_TFTP = Mac("52:54:00:00:02:07")  # as if a firewall stood before its port

_CN1 = Mac("52:54:00:00:01:01")  # which the site file has already


def more_site() -> str:
    """Returns the tables that the lasting demo adds to the site file: two faulty racks, and the nodes."""
    declared = [
        _node_table(rack, slot, mac)
        for rack in (*BUSY_RACKS, _SILENT_RACK)
        for slot, mac in enumerate(rack.machines, 1)
        if rack.is_in_site and mac != _CN1
    ]
    return "\n".join([_FAULTY_RACKS, *declared])


def _node_table(rack: SimulatedRack, slot: int, mac: Mac) -> str:
    # Only a pin tells the rack of a node that has never been heard.
    pin = f'ip = "127.65.103.{10 + slot}"\n' if rack is _SILENT_RACK else ""
    return f'[nodes.r{rack.circuit_id}-u{slot:02}]\nmac = "{mac}"\n{pin}'


# Fifty machines at this pace make about one boot a second.
POWER_ON_SECONDS = (0.0, 12.0)
STEP_SECONDS = (1.5, 3.0)
UPTIME_SECONDS = (3.0, 45.0)
RETRY_SECONDS = 4.0
MAX_BOOT_SECONDS = 60.0
MAX_LOG_BYTES = 10 << 20


async def keep_booting(demo: Demo, stop: asyncio.Event) -> None:
    """Enlarges the site, and power-cycles its machines until `stop` is set."""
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


async def _power_cycle(mac: Mac, firmware: Options, relay: SimulatedRelay, tftp_port: int) -> None:
    await asyncio.sleep(random.uniform(*POWER_ON_SECONDS))
    while True:
        has_booted = await _try_to_boot(mac, firmware, relay, tftp_port)
        await asyncio.sleep(random.uniform(*UPTIME_SECONDS) if has_booted else RETRY_SECONDS)


async def _try_to_boot(mac: Mac, firmware: Options, relay: SimulatedRelay, tftp_port: int) -> bool:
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
