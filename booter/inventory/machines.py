"""Each machine's stored state. Both inventories keep it in booter's own database."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from booter.inventory.local.ledger import Ledger
from booter.model.addresses import Mac
from booter.model.machine import Machine
from booter.model.platform import LOCAL_PLATFORM
from booter.model.site import Site

MAX_LISTED = 20


class StoredMachines:
    def __init__(self, ledger: Ledger, site: Callable[[], Site], clock: Callable[[], float]) -> None:
        self.clock = clock
        self._ledger = ledger
        self._site = site

    def get(self, mac: Mac) -> Machine:
        stored, node = self._ledger.machines, self._site().node_of(mac)
        main = node.mac if node else mac
        machine = stored.get(main) or Machine(main)
        if node and not machine.install:
            # The site file may have given the node another main NIC since it was installed.
            others = [*node.macs[1:], *self._ledger.installed_as.get(node.hostname.lower(), ())]
            if install := next(
                (stored[each].install for each in others if each in stored and stored[each].install), None
            ):
                machine = replace(machine, install=install)
        return machine.as_of(self.clock()) if machine.order else machine

    async def change(self, mac: Mac, edit: Callable[[Machine], Machine]) -> Machine:
        while self._ledger.is_unsettled(main := self._site().macs_of(mac)[0]):
            await self._ledger.settle(main)
        before = self.get(mac)
        if (after := edit(before)) != before:
            await self._ledger.write([], [after]).stored()
        return after

    def warnings(self) -> list[str]:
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
