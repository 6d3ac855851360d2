"""The site's inventory as it stands, with every change kept in memory."""

from collections.abc import Callable

from booter.inventory.local.inventory import LocalInventory
from booter.inventory.local.unwritten import Unwritten
from booter.inventory.protocol import Inventory
from booter.inventory.triton.inventory import TritonInventory
from booter.model.addresses import Ip, Mac
from booter.model.place import Place
from booter.model.refusal import Refusal
from booter.model.site import Site
from booter.model.triton import Napi


def rehearsal_inventory(site: Site, warn: Callable[[str], None]) -> Inventory:
    return (
        _UnwrittenNapi(site, site.napi, warn)
        if site.napi
        else LocalInventory(site, Unwritten(site.server, warn), warn)
    )


class _UnwrittenNapi(TritonInventory):
    def __init__(self, site: Site, napi: Napi, warn: Callable[[str], None]) -> None:
        super().__init__(site, napi, warn, read_only=True, with_boots=False)

    async def _give_address(self, mac: Mac, place: Place, *, may_move: bool) -> Ip | Refusal:
        return self.preview(mac, place)
