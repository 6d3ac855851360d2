"""The one place that chooses the inventory."""

import time
from collections.abc import Callable
from contextlib import AsyncExitStack

from booter.config.warnings import need_driver
from booter.inventory.leases import LocalInventory
from booter.inventory.protocol import Inventory
from booter.journal.journal import Journal
from booter.model.site import Site
from booter.ping import IcmpPinger, Pinger
from booter.store.sqlite import DATABASE_NAME
from booter.store.watched_sqlite import WatchedSqlite
from booter.triton.inventory import TritonInventory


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
        return TritonInventory(site, site.napi, journal.warn, meters=journal.meters)
    if (url := site.server.database) is None:
        own = WatchedSqlite(site.server.state_dir, journal.warn, journal.clock)
        return LocalInventory(site, own, journal.warn, journal.clock, pinger, steady_clock)
    need_driver()
    from booter.store.postgres.store import PostgresStore

    store = PostgresStore(site, url, journal, is_head=is_head)
    return LocalInventory(site, store, journal.warn, journal.clock, pinger, steady_clock)
