"""Brings records from before machines had a state up to date. Those are the ones that have no id.

Their JSON is a subset of today's, so every store reads them as they are. What they mean depends on
which platforms are installers, which only the site file tells.
"""

import asyncio
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from booter.inventory.machines import StoredMachines
from booter.inventory.protocol import Edits
from booter.model.addresses import Mac
from booter.model.awaited import Awaited
from booter.model.machine import DEFAULT_ORDER_SECONDS, MAX_STARTS, InstallOrder, Machine, ServiceReason
from booter.model.node import is_placeholder
from booter.model.platform import LOCAL_PLATFORM
from booter.model.site import Site
from booter.store.errors import InventoryUnavailable
from booter.store.ledger import Ledger
from booter.turns import in_batches


async def upgrade_records(
    booted: Iterable[Mac], site: Site, machines: StoredMachines, ledger: Ledger
) -> list[str]:
    """Stores a state for each old record, and for each of the `booted` NICs that has none. Returns warnings.

    Until that is stored they count as in service, and get no installer.
    """
    old = [mac for mac, machine in ledger.machines.items() if machine.id is None]
    unrecorded = [mac for mac in dict.fromkeys(booted) if mac not in ledger.machines]

    def plan(macs: list[Mac]) -> Edits[None]:
        now, records = machines.clock(), list[Machine | Awaited]()
        for mac in macs:
            stored = ledger.machines.get(mac) or Machine(mac)
            if stored.id is None:
                records += upgraded(stored, site, now, has_booted=machines.stored(mac).service is not None)
        return Edits(None, records, is_verbatim=True)

    try:
        changes = [
            machines.change_all(partial(plan, list(some))) async for some in in_batches([*old, *unrecorded])
        ]
        await asyncio.gather(*changes)
    except InventoryUnavailable as error:
        return [f"machines that have no state yet count as in service, which could not be stored: {error}"]
    return []


def upgraded(old: Machine, site: Site, now: float, *, has_booted: bool) -> list[Machine | Awaited]:
    """Returns the records that take the place of an old one."""
    order, machine = old.boot_order, old
    is_installing = old.running in site.installers and old.then is not None
    expires = now + DEFAULT_ORDER_SECONDS
    if old.install:
        machine = machine.in_service(ServiceReason.INSTALLED)
    elif order and order.platform == LOCAL_PLATFORM:
        machine = machine.in_service(ServiceReason.LOCAL)
    elif has_booted and not is_installing:
        machine = machine.in_service(ServiceReason.UNRECORDED)

    if order and order.platform in site.installers:
        starts = int(is_installing and order.has_begun)
        reinstall = machine.service is not None
        install_order = InstallOrder(order.platform, now, expires, reinstall, order.once, starts)
        machine = replace(machine, boot_order=None, install_order=install_order)
    elif is_installing:
        # Nobody ordered this install, and it may have ended long ago without a done call. It gets its
        # files and its call is taken, but it is not started again.
        machine = replace(machine, install_order=InstallOrder(old.running, now, expires, starts=MAX_STARTS))

    if old.is_spared:  # It has come out of a backup.
        machine = replace(machine.with_id(), is_spared=False).revoked()
    if not is_placeholder(old.mac):
        return [machine.with_id()]
    return [Machine(old.mac), *([Awaited.for_node(old.hostname, machine)] if old.hostname else [])]
