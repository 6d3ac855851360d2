"""Who has which address, and how full each network is. Viewers cannot make NAPI work more often."""

import asyncio
from collections.abc import Mapping

from msgspec import Struct

from booter.inventory.protocol import Inventory, Usage
from booter.model.addresses import Ip, Mac
from booter.model.lease import Assignment
from booter.store.errors import InventoryUnavailable
from booter.turns import in_batches
from booter.web.status.cached import Cached

NAPI_REST_SECONDS = 60.0
NAPI_PATIENCE_SECONDS = 0.5
LOCAL_PATIENCE_SECONDS = 10.0
LATE_SECONDS = 3.0
MAX_ADDRESSES_SCANNED = 1 << 16  # of each network

Held = dict[Mac, tuple[Assignment, ...]]


class Listing(Struct, frozen=True):
    held: Held = {}
    usage: Mapping[str, Usage] = {}


class AddressLister:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._is_remote = inventory.addresses.is_remote
        self._listing = Cached(self._list, NAPI_REST_SECONDS if self._is_remote else 0.0)
        self._has_failed = False

    @property
    def notices(self) -> list[str]:
        if self._inventory.addresses.network_trouble:  # Its text may quote NAPI, and the page needs no token.
            return [
                "The admin networks cannot be read from NAPI, so racks may be missing or out of date. "
                "Run 'booter ping-napi' for the cause."
            ]
        if not (self._has_failed or self._listing.busy_seconds > LATE_SECONDS):
            return []
        source = "NAPI" if self._is_remote else "The inventory"
        return [f"{source} has yet to list its addresses, so pool use and unheard nodes may be out of date."]

    async def current(self) -> Listing:
        if not self._is_remote:
            return await self._listing.get(LOCAL_PATIENCE_SECONDS) or Listing()
        listing = await self._listing.get(NAPI_PATIENCE_SECONDS) or Listing()
        return Listing(listing.held | await self._known_here(), listing.usage)

    def of(self, mac: Mac) -> list[Assignment]:
        """Returns a NIC's addresses from what is known here, without asking NAPI."""
        known = [own for own in self._inventory.leases.known(mac) if own.mac == mac]
        listing = self._listing.latest if self._is_remote else None
        return known or list(listing.held.get(mac, ()) if listing else ())

    async def close(self) -> None:
        await self._listing.close()

    async def _list(self) -> Listing:
        held: Held = {}
        try:
            async for some in in_batches(await self._inventory.addresses.assignments()):
                for own in some:
                    held[own.mac] = (*held.get(own.mac, ()), own)
            listing = Listing(held, await self._inventory.addresses.usage())
        except InventoryUnavailable:
            self._has_failed = True
            return self._listing.latest or Listing()
        self._has_failed = False
        return listing

    async def _known_here(self) -> Held:
        """Lists the cached NICs, so that one shows as soon as it boots, and also while NAPI is down."""
        inventory, held = self._inventory, Held()
        for network in inventory.site.networks:
            subnet = network.subnet
            addresses = range(subnet.first, subnet.last + 1)[:MAX_ADDRESSES_SCANNED]
            async for some in in_batches(addresses):
                for mac in filter(None, map(inventory.leases.holder, map(Ip, some))):
                    held[mac] = tuple(inventory.leases.known(mac))
            await asyncio.sleep(0)
        return held
