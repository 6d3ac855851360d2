"""Starts the demo's server and powers its racks on."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from booter.config.site_file import load_site
from booter.config.state_dir import URL_FILE
from booter.daemon.daemon import Daemon
from booter.journal.journal import Journal
from booter.journal.log import Log
from booter.model.addresses import Mac
from booter.model.refusal import BooterError
from booter.model.site import Server
from booter.relay82.suboptions import SubOption
from booter.tools.demo import node
from booter.tools.demo.site import RACKS, SimulatedRack, write_site
from booter.tools.simulated.relay import SimulatedRelay

_BOOT_SECONDS = 60


class Demo(Struct, frozen=True):
    """A running demo. `files` has the content of each file that a machine may download."""

    site_file: Path
    log_file: Path
    server: Server
    files: set[bytes]
    page_url: str
    reload: Callable[[], Awaitable[object]]


@asynccontextmanager
async def running_demo() -> AsyncIterator[Demo]:
    """Runs a daemon on the demo's site, in a temporary directory."""
    with TemporaryDirectory(prefix="booter-demo-") as directory:
        site_file, files = write_site(Path(directory))
        load, log_file = partial(load_site, site_file), Path(directory, "booter.log")
        with log_file.open("a") as stream, closing(Log(stream.fileno())) as log:
            async with Daemon(load(), Journal(log.write), load) as daemon:
                server = daemon.site.server
                page_url = f"{(server.state_dir / URL_FILE).read_text().strip()}/"
                yield Demo(site_file, log_file, server, files, page_url, daemon.reload)


async def power_on(demo: Demo) -> dict[Mac, str]:
    """Boots every rack at once. Returns the kernel arguments of each machine that booted."""
    try:
        async with asyncio.timeout(_BOOT_SECONDS):
            racks = await asyncio.gather(*(_power_on_rack(rack, demo) for rack in RACKS))
    except TimeoutError:
        raise BooterError(f"the demo's racks did not boot in {_BOOT_SECONDS} s") from None
    return {mac: args for rack in racks for mac, args in rack.items()}


def relay_of(rack: SimulatedRack, server: Server) -> AbstractAsyncContextManager[SimulatedRelay]:
    ids: dict[int, bytes] = {SubOption.CIRCUIT_ID: rack.circuit_id.encode()}
    return SimulatedRelay.running(rack.giaddr, ids, (str(server.address), server.dhcp_port))


async def _power_on_rack(rack: SimulatedRack, demo: Demo) -> dict[Mac, str]:
    server = demo.server
    async with relay_of(rack, server) as relay:
        boots = [node.boot(mac, firmware, relay, server.tftp_port) for mac, firmware in rack.machines.items()]
        results = dict(zip(rack.machines, await asyncio.gather(*boots), strict=True))
    for mac, booted in results.items():
        if (booted is not None) != rack.is_in_site:
            raise BooterError(f"{mac} in rack {rack.circuit_id} {'booted' if booted else 'got no lease'}")
        if booted is None:
            continue
        if set(booted.downloads) - demo.files or f"rack={rack.circuit_id}" not in booted.kernel_args:
            raise BooterError(f"{mac} in rack {rack.circuit_id} was sent a wrong file or wrong arguments")
    return {mac: booted.kernel_args for mac, booted in results.items() if booted}
