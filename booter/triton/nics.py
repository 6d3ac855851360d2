"""NAPI's NICs: looked up once per boot, and remembered for an outage."""

from collections.abc import Awaitable, Callable

from cachetools import TTLCache

from booter.model.addresses import Mac
from booter.napi_client.flights import SingleFlight
from booter.napi_client.napi import NapiClient
from booter.napi_client.records import NicRecord
from booter.napi_client.service import UpstreamError
from booter.triton.cache import MAX_NICS, TritonCache

BOOT_SECONDS = 120.0
NO_ADDRESS_SECONDS = 5.0  # This covers a DISCOVER and its first retransmit.
MAX_NO_ADDRESS = 20_000
KNOWN_NODE_PATIENCE_SECONDS = 0.5
NEW_NODE_PATIENCE_SECONDS = 28.0  # iPXE gives up after 32 seconds.


class Nics:
    """Its coroutines raise UpstreamError."""

    def __init__(self, client: NapiClient, cache: TritonCache) -> None:
        self._client = client
        self._cache = cache
        self._booting: TTLCache[Mac, NicRecord] = TTLCache(MAX_NICS, BOOT_SECONDS)
        self._no_address: TTLCache[Mac, NicRecord | None] = TTLCache(MAX_NO_ADDRESS, NO_ADDRESS_SECONDS)
        self._lookups: SingleFlight[NicRecord | None] = SingleFlight()
        self._changes: SingleFlight[NicRecord] = SingleFlight()

    async def close(self) -> None:
        await self._lookups.cancel()
        await self._changes.cancel()

    async def get(self, mac: Mac) -> NicRecord | None:
        """Returns this boot's answer or, when NAPI is slow or down, the last one."""
        if nic := self._booting.get(mac):
            return nic
        if mac in self._changes or mac in self._no_address:
            return self._no_address.get(mac)
        is_known = mac in self._cache.nics
        try:
            return await self.ask(mac, KNOWN_NODE_PATIENCE_SECONDS if is_known else NEW_NODE_PATIENCE_SECONDS)
        except UpstreamError:
            if (known := self._cache.nics.get(mac)) is None:
                raise
            return self._booting.setdefault(mac, known)

    async def fresh(self, mac: Mac) -> NicRecord | None:
        """Returns this boot's answer, and never one that was kept for an outage."""
        if (nic := self._booting.get(mac)) and nic.document:
            return nic
        return self._no_address[mac] if mac in self._no_address else await self.ask(mac)

    async def ask(self, mac: Mac, patience: float = NEW_NODE_PATIENCE_SECONDS) -> NicRecord | None:
        async def look_up() -> NicRecord | None:
            nic = await self._client.get_nic(mac)
            self.learn(mac, nic)
            return nic

        return await self._lookups.share(mac, look_up, patience)

    async def change(self, mac: Mac, write: Callable[[NicRecord | None], Awaitable[NicRecord]]) -> NicRecord:
        """Calls `write` with the NIC as last seen. Retransmits share a write that is under way."""

        async def change() -> NicRecord:
            try:
                nic = await write(self._booting.get(mac) or self._no_address.get(mac))
            except UpstreamError:
                self.forget(mac)  # NAPI may have made the change all the same
                raise
            finally:
                self._no_address.pop(mac, None)
            self.learn(mac, nic)
            return nic

        return await self._changes.share(mac, change, NEW_NODE_PATIENCE_SECONDS)

    def forget(self, mac: Mac) -> None:
        """Has the next request ask NAPI again."""
        self._booting.pop(mac, None)

    def learn(self, mac: Mac, nic: NicRecord | None) -> None:
        self.keep(mac, nic)
        if nic and nic.ip:
            self._booting[mac] = nic
        else:
            self.forget(mac)
            self._no_address[mac] = nic

    def keep(self, mac: Mac, nic: NicRecord | None) -> None:
        """Keeps a NIC for an outage, without taking it for the answer to a boot."""
        # NAPI has given the address to this NIC, so what we remember of its last holder is out of date.
        earlier = self._cache.holders.get(nic.address) if nic and nic.address else None
        if earlier and earlier != mac:
            self._cache.set_nic(earlier, None)
            self.forget(earlier)
        self._cache.set_nic(mac, nic)
