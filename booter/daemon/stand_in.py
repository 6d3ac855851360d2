"""The API's routes for whole files, served from within a command while no daemon runs."""

import asyncio
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from booter.daemon import state_dir
from booter.daemon.inventories import open_inventory
from booter.inventory.protocol import Inventory
from booter.journal.event import Event
from booter.journal.journal import Journal
from booter.model.site import Site
from booter.sockets import bind_tcp
from booter.store.protocol import Archive
from booter.web.api import MAX_CONNECTIONS, file_app
from booter.web.listener import HttpListener

T = TypeVar("T")
Warn = Callable[[str], None]


def stand_in(
    site: Site, warn: Warn, work: Callable[[str, str], T], rehearsal: Callable[[Site, Warn], Inventory] | None
) -> T:
    """`work` is given the URL and the token. `rehearsal` makes an inventory that writes nothing."""

    warnings: list[str] = []

    def log(event: Event, _: bool) -> None:
        if event.kind == "warning" and event.message:
            warnings.append(event.message)

    def drop_mended(archive: Archive, losses: list[str]) -> None:
        """A restore that has just ended a loss must not tell the operator to run one."""
        mended = set(losses) - set(archive.losses())
        warnings[:] = [warning for warning in warnings if warning not in mended]

    async def run() -> T:
        journal, token = Journal(log), secrets.token_urlsafe(32)
        async with AsyncExitStack() as stack:
            if rehearsal:
                stack.push_async_callback((inventory := rehearsal(site, warn)).close)
                await inventory.open()
            else:
                stack.enter_context(_left_to_its_owner(site.server.state_dir))
                stack.enter_context(state_dir.locked(site.server.state_dir))
                inventory, _ = await open_inventory(site, journal, stack, is_head=False)
                if archive := inventory.archive:
                    stack.callback(drop_mended, archive, archive.losses())
            sock = stack.enter_context(bind_tcp(("127.0.0.1", 0), "a port on loopback"))
            listener = HttpListener(file_app(inventory, journal, token), MAX_CONNECTIONS, warn)
            stack.push_async_callback(listener.close)
            await listener.start(sock)
            return await asyncio.to_thread(work, f"http://127.0.0.1:{sock.getsockname()[1]}", token)

    try:
        return asyncio.run(run())
    finally:
        for warning in warnings:
            warn(warning)


@contextmanager
def _left_to_its_owner(directory: Path) -> Iterator[None]:
    """The daemon's user could not open the files that root has made here."""
    try:
        yield
    finally:
        with suppress(OSError):
            owner = directory.stat()
            for file in directory.rglob("*"):
                if file.lstat().st_uid == os.geteuid() != owner.st_uid:
                    os.chown(file, owner.st_uid, owner.st_gid, follow_symlinks=False)
