"""The site's inventory as it stands, with every change kept in memory."""

import os
from collections.abc import Callable, Collection, Sequence

from booter.inventory.local.inventory import LocalInventory
from booter.inventory.local.rows import Row, Stored, Write
from booter.inventory.local.sqlite_store import DATABASE_NAME, SqliteStore
from booter.inventory.protocol import Inventory, InventoryUnavailable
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
        else LocalInventory(site, _Unwritten(site, warn), warn)
    )


class _Unwritten:
    def __init__(self, site: Site, warn: Callable[[str], None]) -> None:
        self._state_dir = site.server.state_dir
        self._warn = warn

    async def load(self) -> Stored:
        store = SqliteStore(self._state_dir, read_only=True)
        try:
            os.stat(self._state_dir / DATABASE_NAME)
            return await store.load()
        except (FileNotFoundError, NotADirectoryError):
            return Stored()
        except (OSError, InventoryUnavailable) as error:
            self._warn(f"every node counts as new, since the addresses cannot be read: {error}")
            return Stored()
        finally:
            await store.close()

    async def write(self, changes: Sequence[Write], seen: Collection[Row]) -> list[Stored | None]:
        return [None] * len(changes)

    async def close(self) -> None:
        """`load` leaves nothing open."""


class _UnwrittenNapi(TritonInventory):
    def __init__(self, site: Site, napi: Napi, warn: Callable[[str], None]) -> None:
        super().__init__(site, napi, warn, read_only=True, with_boots=False)

    async def _give_address(self, mac: Mac, place: Place, *, may_move: bool) -> Ip | Refusal:
        return self.preview(mac, place)
