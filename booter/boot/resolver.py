"""Answers a fetch, and tells the journal how far its node has come.

TFTP and HTTP call this from the transfer thread. Disk look-ups stay there; whatever touches the
inventory or the journal's events is handed to the main loop.
"""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from booter.boot.disk import find_file
from booter.boot.fetch import MAX_NAME_LENGTH, Denial, Denied, Fetch
from booter.boot.metadata import CLOUD_CONFIGS, metadata_for, not_its_own
from booter.boot.node_files import call_done, fetch_file, fetch_script
from booter.boot.stages import NextFetch, platform_images, platform_of, step_of
from booter.inventory.protocol import BootSource, Inventory
from booter.ipxe import triton_paths
from booter.ipxe.script import is_url
from booter.ipxe.triton_files import node_files
from booter.journal.event import Event, EventKind, Level, Stage, dropped
from booter.journal.journal import Journal
from booter.model.addresses import Ip, Mac
from booter.model.machine import Machine, State
from booter.model.network import Rack
from booter.model.refusal import Reason, Refusal
from booter.model.site import NodeFiles, Site
from booter.model.triton import BootPlan, Cnapi
from booter.pxe.urls import MetadataPath, ProbeSheet, file_owner, metadata_path, script_owner, sheet_subject
from booter.store.errors import InventoryUnavailable


def render_sheet(platform: str, rack: Rack | None, site: Site) -> bytes:
    images = platform_images(platform, site)

    def is_missing(image: str) -> bool:
        return not is_url(image) and not isinstance(find_file(image, site), Path)

    kernel, initrds = next(iter(images.kernels), None), images.initrds
    if site.cnapi:  # the kernel on disk tells which of the two systems this is
        kernel, initrd = min(zip(images.kernels, initrds, strict=True), key=lambda pair: is_missing(pair[0]))
        initrds = (initrd,)
    return msgspec.json.encode(
        ProbeSheet(
            platform=platform,
            rack=rack.id if rack else None,
            kernel=None if kernel is None or is_url(kernel) else kernel,  # a URL may hold a password
            missing_initrds=sum(map(is_missing, initrds)),
        )
    )


T = TypeVar("T")

LONG_DOWNLOAD_SECONDS = 2.0

_OPTIONAL_FILES = ("/vendor-data", "/network-config")  # cloud-init asks for these, and does without


class BootFiles:
    def __init__(self, inventory: Inventory, journal: Journal) -> None:
        self._inventory = inventory
        self._journal = journal
        self._main_loop = asyncio.get_running_loop()
        self._storing: set[asyncio.Task[None]] = set()

    @property
    def site(self) -> Site:
        return self._inventory.site

    async def find(self, fetch: Fetch) -> Path | bytes | Denial:
        """A denial is logged here; for the rest, the transport calls `report` when it is done."""
        return await self._answer(fetch, self._look_up(fetch))

    async def done(self, mac: Mac, fetch: Fetch) -> Path | bytes | Denial:
        call = call_done(mac, fetch.client, self._inventory, self._journal)
        return await self._answer(fetch, self._on_main_loop(call))

    def report(
        self,
        fetch: Fetch,
        outcome: EventKind,
        problem: str | None = None,
        *,
        size: int = 0,
        is_last_part: bool = False,
    ) -> None:
        """A whole file, or the last part of a download in ranges, moves the node on a stage."""
        self._journal.meters.transports[fetch.transport].bytes_sent += size
        has_it = outcome in (EventKind.TFTP_SENT, EventKind.HTTP_SENT) or is_last_part
        self._main_loop.call_soon_threadsafe(self._record, fetch, outcome, problem, has_it, None)

    @contextmanager
    def sending(self, fetch: Fetch) -> Iterator[None]:
        """Tells a long download from a node that has stopped."""
        kind = EventKind.TFTP_SENDING if fetch.transport == "tftp" else EventKind.HTTP_SENDING
        timer = asyncio.get_running_loop().call_later(LONG_DOWNLOAD_SECONDS, self.report, fetch, kind)
        traffic = self._journal.meters.transports[fetch.transport]
        traffic.in_progress += 1
        try:
            yield
        finally:
            traffic.in_progress -= 1
            timer.cancel()

    def report_malformed(self, source: str, problem: str) -> None:
        event = dropped(source, Refusal(Reason.MALFORMED, problem))
        self._main_loop.call_soon_threadsafe(self._journal.record, event)

    async def _answer(
        self, fetch: Fetch, work: Awaitable[Path | bytes | str | Denied]
    ) -> Path | bytes | Denial:
        try:
            found = await work
        except InventoryUnavailable as error:
            found = Denied(Denial.UNAVAILABLE, str(error))
        if isinstance(found, Denied):
            kind = EventKind.TFTP_DENIED if fetch.transport == "tftp" else EventKind.HTTP_DENIED
            self._main_loop.call_soon_threadsafe(self._record, fetch, kind, found.message, False, found)
            return found.kind
        return found.encode() if isinstance(found, str) else found

    async def _look_up(self, fetch: Fetch) -> Path | bytes | str | Denied:
        site, boots = self._inventory.site, self._inventory.boots
        if site.cnapi and boots and (mac := triton_paths.owner(fetch.path)):
            return await self._triton_file(mac, fetch, boots, site.cnapi)
        if not site.cnapi and (mac := script_owner(fetch.path)):
            return await self._on_main_loop(fetch_script(mac, fetch, self._inventory))
        if file := file_owner(fetch.path):
            return await self._on_main_loop(fetch_file(*file, fetch, self._inventory))
        if context := sheet_subject(fetch.path):
            return await self._probe_sheet(*context)
        found = find_file(fetch.path, site)
        if isinstance(found, Denied) and (path := metadata_path(fetch.path)):
            return await self._metadata(path, fetch.client)
        return found

    async def _on_main_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._main_loop))

    async def _metadata(self, path: MetadataPath, client: Ip) -> Path | bytes | Denied:
        if path.name in CLOUD_CONFIGS and isinstance(
            own := find_file(f"nocloud/{path.name}", self.site), Path
        ):
            return own
        return await self._on_main_loop(metadata_for(path, client, self._inventory))

    async def _triton_file(self, mac: Mac, fetch: Fetch, boots: BootSource, cnapi: Cnapi) -> bytes | Denied:
        plan = await self._on_main_loop(self._plan(mac, fetch, boots))
        if isinstance(plan, Denied):
            return plan
        files = node_files(plan, self._inventory.site.server, cnapi)
        return files.get(fetch.path, Denied(Denial.NOT_FOUND, f"CNAPI gives {mac} no such boot module"))

    async def _plan(self, mac: Mac, fetch: Fetch, boots: BootSource) -> BootPlan | Denied:
        is_for_owner = self._inventory.site.server.node_files is NodeFiles.OWNER
        if is_for_owner and self._inventory.holder(fetch.client) != mac:
            return not_its_own(mac, "script")
        plan = await boots.plan(mac, for_script=triton_paths.is_script(fetch.path))
        return plan or Denied(Denial.NOT_FOUND, f"{mac} has no admin address in NAPI, and so no files")

    async def _probe_sheet(self, offered: Ip, mac: Mac) -> bytes | Denied:
        site = self._inventory.site
        if (network := site.topology.network_at(offered)) is None:
            return Denied(Denial.NOT_FOUND, f"{offered} is in no known network")
        rack = site.topology.rack_of(network)
        platform = await self._on_main_loop(self._next_platform(mac, rack))
        if platform is None:
            return Denied(
                Denial.NOT_FOUND, f"{network} has no platform", "set boot.platform in the site file"
            )
        return render_sheet(platform, rack, site)

    async def _next_platform(self, mac: Mac, rack: Rack | None) -> str | None:
        boots = self._inventory.boots
        if boots and mac not in boots.summaries:
            return await boots.default_platform()
        site, machine = self._inventory.site, self._inventory.machines.get(mac)
        # A machine that waits for an order is probed for the installer that it will get.
        awaited = site.installer_for(site.node_of(mac), rack) if machine.state is State.NEW else None
        is_waiting = awaited and not machine.boot_order
        return awaited if is_waiting else platform_of(mac, rack, self._inventory)

    def _record(
        self, fetch: Fetch, outcome: EventKind, problem: str | None, has_it: bool, denied: Denied | None
    ) -> None:
        site, denial = self._inventory.site, denied.kind if denied else None
        # Behind NAT a node is a stranger, and its denied script is all that tells who it is.
        mac = self._inventory.holder(fetch.client) or (script_owner(fetch.path) if denial else None)
        mac = None if fetch.is_probe or mac is None else site.primary_mac(mac)
        network = site.topology.network_at(fetch.client)
        rack = site.topology.rack_of(network) if network else None
        wanted, sequel = step_of(fetch.path, mac, rack, self._inventory) if mac else (None, None)
        if wanted is Stage.FILE and denial is Denial.NOT_FOUND and fetch.path.endswith(_OPTIONAL_FILES):
            wanted = None
        if wanted and denial:
            self._journal.meters.boot_denials[wanted] += 1
        stage, then = (wanted, sequel) if has_it else (None, None)
        if mac and stage in (Stage.KERNEL, Stage.INITRD) and then is NextFetch.NOTHING:
            self._end_once(mac)
        event = Event(
            kind=outcome,
            level=Level.WARNING if problem else Level.INFO,
            mac=mac,
            rack=rack.id if rack else None,
            details={"ip": fetch.client, "file": fetch.name[:MAX_NAME_LENGTH], "stage": stage},
            evidence={"wanted": wanted, "denial": denial and denial.value, "then": then},
            message=problem,
            fix=denied.fix if denied else None,
            stage=stage,
            is_incidental=wanted is None,
            is_from_network=True,
        )
        self._journal.record(event)

    def _end_once(self, mac: Mac) -> None:
        async def store() -> None:
            try:
                await machines.change(mac, Machine.booted)
            except InventoryUnavailable as error:
                self._journal.warn(f"{mac} will boot its platform more than once: {error}")

        machines = self._inventory.machines
        if (machine := machines.get(mac)).booted() is not machine:
            self._storing.add(task := asyncio.create_task(store()))
            task.add_done_callback(self._storing.discard)
