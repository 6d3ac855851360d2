"""A requested name and who asks -> a file or a rendered document.

TFTP and HTTP call this from the transfer thread. Disk look-ups stay there; whatever touches the
inventory or the journal is handed to the main loop.
"""

import asyncio
import os
import stat
from enum import Enum, auto
from pathlib import Path

from msgspec import Struct

from booter.inventory.protocol import Inventory, InventoryUnavailable
from booter.ipxe.loaders import LOADER_NAMES, find_loader, missing_loader_advice
from booter.ipxe.script import render_script, script_owner
from booter.journal.event import Event, Level, Stage, dropped
from booter.journal.journal import Journal
from booter.model.addresses import Ip, Mac
from booter.model.network import Rack
from booter.model.nic_tag import ADMIN
from booter.model.refusal import Reason, Refusal
from booter.model.site import NodeFiles, Site

MAX_NAME_LENGTH = 1024

_LOADER_ARCHS = {name: arch for arch, name in LOADER_NAMES.items()}


class Fetch(Struct, frozen=True):
    transport: str
    client: Ip
    name: str

    @property
    def path(self) -> str:
        """Relative to root. Some firmware writes backslashes, or starts with a slash."""
        return "/".join(part for part in self.name.replace("\\", "/").split("/") if part not in ("", "."))


class Denial(Enum):
    NOT_FOUND = auto()
    FORBIDDEN = auto()
    UNAVAILABLE = auto()


class Denied(Struct, frozen=True):
    kind: Denial
    message: str  # for the log: it may name paths that the client has no business knowing


class BootFiles:
    def __init__(self, inventory: Inventory, journal: Journal) -> None:
        self._inventory = inventory
        self._journal = journal
        self._main_loop = asyncio.get_running_loop()

    async def find(self, fetch: Fetch) -> Path | bytes | Denial:
        """A denial is logged here; for the rest, the transport calls `report` when it is done."""
        found: Path | bytes | Denied
        if mac := script_owner(fetch.path):
            script = asyncio.run_coroutine_threadsafe(self._script(mac, fetch.client), self._main_loop)
            found = await asyncio.wrap_future(script)
        else:
            found = _find_file(fetch.path, self._inventory.site)
        if isinstance(found, Denied):
            self.report(fetch, "denied", problem=found.message)
            return found.kind
        return found

    def report(self, fetch: Fetch, outcome: str, problem: str | None = None) -> None:
        """The outcome "sent" moves the node on a stage."""
        self._main_loop.call_soon_threadsafe(self._record, fetch, outcome, problem)

    def report_malformed(self, source: str, problem: str) -> None:
        event = dropped(source, Refusal(Reason.MALFORMED, problem))
        self._main_loop.call_soon_threadsafe(self._journal.record, event)

    async def _script(self, mac: Mac, client: Ip) -> bytes | Denied:
        site = self._inventory.site
        try:
            held = [each for each in await self._inventory.find(mac) if each.is_usable]
        except InventoryUnavailable as error:
            return Denied(Denial.UNAVAILABLE, str(error))
        if site.server.node_files is NodeFiles.OWNER and all(each.ip != client for each in held):
            return Denied(
                Denial.FORBIDDEN,
                f"the script of {mac} goes only to that node's own address; "
                'if there is NAT between the two, set server.node_files = "anyone"',
            )
        for each in sorted(held, key=lambda each: each.ip != client):
            if (network := site.topology.network_at(each.ip)) and network.tag.purpose == ADMIN:
                script = render_script(site, mac, each.ip, network)
                if script is None:
                    return Denied(
                        Denial.NOT_FOUND, f"{mac} has no platform; set boot.platform in the site file"
                    )
                self._inventory.end_boot(mac)
                return script.encode()
        return Denied(Denial.NOT_FOUND, f"{mac} has no admin address, and so no script")

    def _record(self, fetch: Fetch, outcome: str, problem: str | None) -> None:
        site = self._inventory.site
        mac = self._inventory.holder(fetch.client)
        network = site.topology.network_at(fetch.client)
        rack = site.topology.rack_of(network) if network else None
        stage = _stage(fetch.path, mac, rack, site) if mac and outcome == "sent" else None
        event = Event(
            kind=f"{fetch.transport}-{outcome}",
            level=Level.WARNING if problem else Level.INFO,
            mac=mac,
            rack=rack.id if rack else None,
            details={"ip": fetch.client, "file": fetch.name[:MAX_NAME_LENGTH], "stage": stage},
            message=problem,
            stage=stage,
        )
        self._journal.record(event)


def _stage(path: str, mac: Mac, rack: Rack | None, site: Site) -> Stage | None:
    if path in _LOADER_ARCHS:
        return Stage.LOADER
    if script_owner(path) == mac:
        return Stage.SCRIPT
    platform = site.platforms.get(site.platform_name(mac, rack) or "")
    if platform and path == platform.kernel:
        return Stage.KERNEL
    return Stage.INITRD if platform and path in platform.initrd else None


def _find_file(name: str, site: Site) -> Path | Denied:
    if arch := _LOADER_ARCHS.get(name):
        loader = find_loader(name, site.loader_dirs)
        if loader is None:
            return Denied(Denial.NOT_FOUND, missing_loader_advice(arch))
        return _if_readable(loader)
    if len(name) > MAX_NAME_LENGTH or "\0" in name:
        return Denied(Denial.NOT_FOUND, f"a file name has no NUL, and at most {MAX_NAME_LENGTH} characters")
    root = os.path.realpath(site.server.root)
    path = Path(os.path.realpath(f"{root}/{name}"))
    if not path.is_relative_to(root):
        return Denied(Denial.FORBIDDEN, f"this leads outside server.root ({root}); copy the file there")
    state_dir = Path(os.path.realpath(site.server.state_dir))
    is_state = path.is_relative_to(state_dir) and state_dir.is_relative_to(root)  # root may lie within it
    if is_state or str(path) == os.path.realpath(site.source):
        return Denied(Denial.FORBIDDEN, "booter's state and site file are never served")
    return _if_readable(path)


def _if_readable(path: Path) -> Path | Denied:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return Denied(Denial.NOT_FOUND, f"{path} is not a regular file")
        path.open("rb").close()
    except PermissionError:
        return Denied(Denial.FORBIDDEN, f"booter may not read {path}; correct its permissions")
    except OSError as error:
        return Denied(Denial.NOT_FOUND, f"{path}: {error.strerror}")
    return path
