"""The site's inventory as it stands, with every change kept in memory."""

from collections.abc import Callable

from booter.inventory.leases import LocalInventory
from booter.inventory.protocol import Inventory
from booter.model.addresses import Ip, Mac
from booter.model.lease import ClientLink
from booter.model.refusal import BooterError, Refusal
from booter.model.site import Site
from booter.model.triton import Napi
from booter.store.dry_run import DryRunStore
from booter.store.records import Stored
from booter.triton.inventory import TritonInventory


def rehearsal_inventory(site: Site, warn: Callable[[str], None]) -> Inventory:
    if site.napi:
        return _UnwrittenNapi(site, site.napi, warn)
    store = _UnwrittenPostgres if site.server.database else DryRunStore
    return LocalInventory(site, store(site.server, warn), warn)


class _UnwrittenPostgres(DryRunStore):
    async def load(self) -> Stored:
        try:
            from booter.store.postgres.tables import read_only

            return await read_only(self._server.database or "")
        except (ImportError, BooterError) as error:
            self._warn(f"going by this host's replica of the database, if it has one: {error}")
            return await super().load()


class _UnwrittenNapi(TritonInventory):
    def __init__(self, site: Site, napi: Napi, warn: Callable[[str], None]) -> None:
        super().__init__(site, napi, warn, read_only=True, with_boots=False)

    async def _give_address(self, mac: Mac, place: ClientLink, *, may_move: bool) -> Ip | Refusal:
        return self.preview(mac, place)
