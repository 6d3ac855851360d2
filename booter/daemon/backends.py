"""The one place that chooses the inventory."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from booter.boot.site_platforms import SitePlatforms
from booter.config.warnings import need_driver
from booter.daemon import state_dir
from booter.inventory.leases import LocalInventory
from booter.inventory.protocol import Inventory
from booter.journal.journal import Journal
from booter.model.addresses import Mac
from booter.model.refusal import BooterError
from booter.model.site import Site
from booter.ping import IcmpPinger, Pinger
from booter.pxe.source import BootCache
from booter.store.dry_run import DryRunStore
from booter.store.records import Stored
from booter.store.sqlite import DATABASE_NAME
from booter.store.watched_sqlite import WatchedSqlite
from booter.triton.inventory import TritonInventory
from booter.triton.verbs import require_cnapi, require_napi


async def open_inventory(
    site: Site, journal: Journal, stack: AsyncExitStack, *, is_head: bool = True
) -> tuple[Inventory, list[str]]:
    """With the journal, and with its warnings. `stack` closes both."""
    stack.push_async_callback(journal.close)
    await journal.open(site.server.state_dir)
    inventory = inventory_for(site, journal, IcmpPinger(), is_head=is_head)
    stack.push_async_callback(inventory.close)
    warnings = await inventory.open()
    if is_head and inventory.heads and (url := site.server.database):
        from booter.store.postgres.journals import JournalExchange

        if (left := site.server.state_dir / DATABASE_NAME).exists() and not any(
            each.was_acked for each in await inventory.assignments()
        ):
            warnings.append(
                f"PostgreSQL has no lease, and {left} is not read any more; to bring its addresses along, "
                "run 'booter backup' while server.database is not set, and then 'booter restore'"
            )
        exchange = JournalExchange(url, str(site.server.address), journal, inventory.heads)
        stack.push_async_callback(exchange.close)
    return inventory, warnings


def inventory_for(
    site: Site,
    journal: Journal,
    pinger: Pinger,
    *,
    is_head: bool = True,
    steady_clock: Callable[[], float] = time.monotonic,
) -> Inventory:
    if site.napi:
        return _with_boots(TritonInventory(site, site.napi, journal.warn, meters=journal.meters))
    if (url := site.server.database) is None:
        own = WatchedSqlite(site.server.state_dir, journal.warn, journal.clock)
        return _with_boots(LocalInventory(site, own, journal.warn, journal.clock, pinger, steady_clock))
    need_driver()
    from booter.store.postgres.store import PostgresStore

    store = PostgresStore(site, url, journal, is_head=is_head)
    return _with_boots(LocalInventory(site, store, journal.warn, journal.clock, pinger, steady_clock))


def rehearsal_inventory(site: Site, warn: Callable[[str], None]) -> Inventory:
    """Returns the site's inventory as it stands, with every change kept in memory."""
    if site.napi:
        return _with_boots(TritonInventory(site, site.napi, warn, is_rehearsal=True), is_tracked=False)
    store = _UnwrittenPostgres if site.server.database else DryRunStore
    return _with_boots(LocalInventory(site, store(site.server, warn), warn))


def _with_boots(inventory: LocalInventory | TritonInventory, *, is_tracked: bool = True) -> Inventory:
    if isinstance(inventory, TritonInventory) and (cnapi_boot := inventory.cnapi_boot):
        inventory.boots = inventory.boot_cache = cnapi_boot
        inventory.boot_trackers = [cnapi_boot] if is_tracked else []
    else:
        inventory.boots = SitePlatforms(inventory)
    return inventory


async def describe_boot(site: Site, mac: Mac) -> dict[str, Any]:
    """Answers for a Triton node while no daemon runs, and writes nothing."""
    async with _boot_cache(site, lambda _: None, read_only=True) as cache:
        return await cache.describe(mac)


async def refresh_boots(site: Site, warn: Callable[[str], None]) -> int:
    """Fills a Triton site's cache while no daemon runs. Returns the number of NICs."""
    require_cnapi(site)
    with state_dir.locked(site.server.state_dir):
        async with _boot_cache(site, warn, read_only=False) as cache:
            return await cache.refresh()


@asynccontextmanager
async def _boot_cache(
    site: Site, warn: Callable[[str], None], *, read_only: bool
) -> AsyncIterator[BootCache]:
    require_cnapi(site)
    inventory = TritonInventory(site, require_napi(site), warn, read_only=read_only)
    assert inventory.cnapi_boot
    try:
        await inventory.open()
        yield inventory.cnapi_boot
    finally:
        await inventory.close()


class _UnwrittenPostgres(DryRunStore):
    async def load(self) -> Stored:
        try:
            from booter.store.postgres.tables import read_only

            return await read_only(self._server.database or "")
        except (ImportError, BooterError) as error:
            self._warn(f"going by this host's replica of the database, if it has one: {error}")
            return await super().load()
