"""Each machine's stored state. Both inventories keep it in booter's own database."""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import islice

from msgspec.structs import replace

from booter.inventory.local.ledger import Ledger
from booter.inventory.protocol import InventoryUnavailable, again_if_overtaken
from booter.model.addresses import Mac
from booter.model.machine import Machine
from booter.model.node import Node, is_vacancy
from booter.model.platform import LOCAL_PLATFORM
from booter.model.site import Site
from booter.turns import in_turns

MAX_LISTED = 20
MAX_NICS_COMPARED = 16


class StoredMachines:
    def __init__(self, ledger: Ledger, site: Callable[[], Site], clock: Callable[[], float]) -> None:
        self.clock = clock
        self._ledger = ledger
        self._site = site

    def get(self, mac: Mac) -> Machine:
        node = self._site().node_of(mac)
        machine = self._stored(node.mac if node else mac)
        if node and not machine.install:  # until `follow_edits` has stored it
            others = [*node.macs[1:], *self._ledger.named.get(node.hostname.lower(), ())]
            if install := next(filter(None, (self._stored(each).install for each in others)), None):
                return replace(machine, install=install)
        return machine

    def with_uuid(self, uuid: str) -> list[Machine]:
        return [self.get(mac) for mac in islice(self._ledger.with_uuid.get(uuid, ()), MAX_NICS_COMPARED)]

    async def change(self, mac: Mac, edit: Callable[[Machine], Machine]) -> Machine:
        return await again_if_overtaken(lambda: self._change(mac, edit))

    async def _change(self, mac: Mac, edit: Callable[[Machine], Machine]) -> Machine:
        while self._ledger.is_unsettled(main := self._site().macs_of(mac)[0]):
            await self._ledger.settle(main)
        before = self.get(mac)
        if (after := edit(before)) != before:
            await self._ledger.write([], [_named(after, self._site().node_of(mac))]).stored()
        return after

    async def follow_edits(self) -> list[str]:
        """Keeps installs and orders with nodes that have another name or main NIC now. Returns warnings."""
        warnings: list[str | None] = []
        try:
            async for some in in_turns(list(self._ledger.machines)):
                due = [partial(self._follow, mac) for mac in some if self._changes_for(mac)]
                warnings += await asyncio.gather(*map(again_if_overtaken, due))
        except InventoryUnavailable as error:
            warnings.append(f"orders may not have followed their nodes through this edit: {error}")
        return [*list(filter(None, warnings))[:MAX_LISTED], *self._warnings()]

    def _stored(self, mac: Mac) -> Machine:
        machine = self._ledger.machines.get(mac) or Machine(mac)
        return machine.as_of(self.clock()) if machine.order else machine

    async def _follow(self, mac: Mac) -> str | None:
        while True:
            old, changes = self._stored(mac), self._changes_for(mac)
            if not (busy := [each.mac for each in changes if self._ledger.is_unsettled(each.mac)]):
                break
            await self._ledger.settle(*busy)
        if changes:
            await self._ledger.write([], changes).stored()
        if changes == [Machine(mac)] and old.order:
            return f"{old.hostname} is no node any more, so its order to boot {old.order.platform} is dropped"
        return None

    def _changes_for(self, mac: Mac) -> list[Machine]:
        site, old = self._site(), self._stored(mac)
        if not (old.install or old.order):
            return []
        own = site.node_of(mac)
        if (node := own or site.by_hostname.get((old.hostname or "").lower())) is None:
            return [Machine(mac)] if is_vacancy(mac) and self._ledger.is_site_agreed else []
        if node.mac == mac:
            return [] if old.hostname == node.hostname else [_named(old, node)]
        heir = self._stored(node.mac)
        heir = replace(heir, install=heir.install or old.install, order=heir.order or old.order)
        left = (
            Machine(mac) if is_vacancy(mac) else replace(old, hostname=None, order=None if own else old.hold)
        )
        return [] if (left, heir) == (old, self._stored(node.mac)) else [left, _named(heir, node)]

    def _warnings(self) -> list[str]:
        site = self._site()
        gone = Counter(
            name
            for each in self._ledger.machines.values()
            if (name := each.order.platform if each.order else each.install and each.install.then)
            and name not in (*site.platforms, LOCAL_PLATFORM)
        )
        replaced = list(site.roll.replaced().items())
        return [
            *(
                f"{count} nodes were to boot {name}, which is no platform any more, so they boot from disk; "
                "restore it, or run 'booter boot' for them"
                for name, count in gone.items()
            ),
            *(
                f"{new} has replaced {old}; write that in the site file too"
                for old, new in replaced[:MAX_LISTED]
            ),
        ]


def _named(machine: Machine, node: Node | None) -> Machine:
    return replace(machine, hostname=node.hostname if node and (machine.install or machine.order) else None)
