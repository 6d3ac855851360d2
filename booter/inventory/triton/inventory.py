"""The Inventory whose addresses live in NAPI. docs/napi.md gives its rules in prose."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from cachetools import TTLCache

from booter.inventory.protocol import InventoryUnavailable, Usage
from booter.inventory.triton.admin_pool import AdminPool
from booter.inventory.triton.last_known import MAX_NICS, LastKnown
from booter.model.addresses import Ip, Mac
from booter.model.nic_tag import ADMIN, NicTag
from booter.model.place import Assignment, Place, Standing
from booter.model.refusal import Reason, Refusal
from booter.model.site import Napi, Site
from booter.napi_client.client import NapiClient, NapiError, NapiRejection
from booter.napi_client.flights import Flights
from booter.napi_client.provisioner import Provisioner
from booter.napi_client.records import NicRecord

BOOT_SECONDS = 120.0
NO_ADDRESS_SECONDS = 5.0  # long enough to cover a DISCOVER and its first retransmit
MAX_NO_ADDRESS = 20_000
KNOWN_NODE_PATIENCE_SECONDS = 0.5
NEW_NODE_PATIENCE_SECONDS = 28.0  # iPXE gives up after 32

_FOREIGN_TAG = NicTag(ADMIN, None, "a network outside the admin pool")


class TritonInventory:
    def __init__(self, site: Site, napi: Napi, warn: Callable[[str], None]) -> None:
        self.site = site
        self._warn = warn
        self._client = NapiClient(napi.url, napi.admin_uuid)
        self._provisioner = Provisioner(self._client)
        self._last_known = LastKnown(site.server.state_dir, warn)
        self._pool = AdminPool(self._client, self._last_known, lambda: self._use(self.site), warn)
        self._booting: TTLCache[Mac, NicRecord] = TTLCache(MAX_NICS, BOOT_SECONDS)
        self._no_address: TTLCache[Mac, NicRecord | None] = TTLCache(MAX_NO_ADDRESS, NO_ADDRESS_SECONDS)
        self._lookups: Flights[NicRecord | None] = Flights()
        self._provisions: Flights[NicRecord] = Flights()

    async def open(self) -> list[str]:
        await self._last_known.open()
        await self._pool.open()
        return []

    async def apply(self, site: Site) -> list[str]:
        self._use(site)
        await self._pool.refresh()
        return [self._pool.failure] if self._pool.failure else []

    async def close(self) -> None:
        await self._pool.close()
        await self._lookups.cancel()
        await self._provisions.cancel()
        await self._client.close()
        await self._last_known.close()

    async def look_again(self, mac: Mac, *, is_last_chance: bool) -> None:
        is_known = mac in self._last_known.nics
        if is_known:
            await self._pool.refresh(KNOWN_NODE_PATIENCE_SECONDS / 2)
        elif is_last_chance:
            await self._pool.refresh_anew(NEW_NODE_PATIENCE_SECONDS)
        else:
            await self._pool.refresh(NEW_NODE_PATIENCE_SECONDS)
        if self._pool.failure and not is_known:
            raise InventoryUnavailable(self._pool.failure)

    async def find(self, mac: Mac) -> Sequence[Assignment]:
        assignment = self._assignment(await self._nic(mac))
        return [assignment] if assignment else []

    def holder(self, ip: Ip) -> Mac | None:
        return self._last_known.holders.get(ip)

    async def offer(self, mac: Mac, place: Place, wanted: Ip | None, netboots: bool) -> Ip | Refusal:
        if not netboots:
            return Refusal(
                Reason.UNKNOWN_NODE,
                "NAPI has no address for this MAC, and only a client that boots from the network gets a new "
                "one; boot it by PXE, or provision its NIC in NAPI",
            )
        try:
            nic = await self._provisions.share(
                mac, lambda: self._provision(mac, place), NEW_NODE_PATIENCE_SECONDS
            )
        except NapiError as error:
            if isinstance(error, NapiRejection) and error.is_full:
                return Refusal(
                    Reason.POOL_EXHAUSTED, f"NAPI has no free address in {place}; free one or add a network"
                )
            raise InventoryUnavailable(str(error)) from error
        if (address := nic.address) and place.network_of(address):
            return address
        return Refusal(
            Reason.MOVED_RACK,
            f"NAPI has this NIC at {address}, which cannot work on {place}; run 'booter release {mac}'",
        )

    async def commit(self, mac: Mac, place: Place, ip: Ip) -> Refusal | None:
        nic = await self._nic(mac)
        if nic and nic.address == ip:
            return None
        return Refusal(Reason.WRONG_ADDRESS, f"asked for {ip}, which NAPI has not given to this MAC")

    def withdraw_offer(self, mac: Mac, place: Place) -> None:
        """What NAPI gave at DISCOVER stays given."""

    def keep_out(self, ip: Ip) -> None:
        """NAPI alone decides which addresses to skip."""

    async def decline(self, assignment: Assignment) -> str:
        return "NAPI gave it, so it stays"

    def end_boot(self, mac: Mac) -> None:
        self._booting.pop(mac, None)

    async def release(self, mac: Mac, ip: Ip | None) -> Sequence[Ip] | Refusal:
        try:
            nic = await self._look_up(mac)
            if nic is None or (address := nic.address) is None or ip not in (None, address):
                return []
            if not self._client.is_unclaimed(nic):
                return Refusal(
                    Reason.NOT_RELEASABLE,
                    f"{mac} belongs to {nic.belongs_to_type} {nic.belongs_to_uuid}; change that NIC in NAPI",
                )
            await self._client.delete_nic(mac)
        except NapiError as error:
            raise InventoryUnavailable(str(error)) from error
        self._learn(mac, None)
        return [address]

    async def assignments(self) -> Sequence[Assignment]:
        nics = [nic for nic in await self._all_nics() if nic.belongs_to_type != "zone"]
        return [assignment for assignment in map(self._assignment, nics) if assignment]

    async def usage(self) -> Mapping[str, Usage]:
        used: defaultdict[str, set[Ip]] = defaultdict(set)
        for nic in await self._all_nics():
            if (address := nic.address) and (network := self.site.topology.network_at(address)):
                used[network.name].add(address)
        usage = {}
        for network in self.site.networks:
            (span,) = network.ranges
            taken = used[network.name] | {*network.gateways, *network.resolvers}
            free = span.end - span.start + 1 - sum(span.start <= ip <= span.end for ip in taken)
            usage[network.name] = Usage(free, len(used[network.name]))
        return usage

    def _use(self, site: Site) -> None:
        self.site = replace(site, networks=self._pool.networks)

    def _assignment(self, nic: NicRecord | None) -> Assignment | None:
        if nic is None or (address := nic.address) is None:
            return None
        if network := self.site.topology.network_at(address):
            return Assignment(nic.key, address, network.tag, Standing.LEASE)
        return Assignment(nic.key, address, _FOREIGN_TAG, Standing.LEASE)

    async def _nic(self, mac: Mac) -> NicRecord | None:
        """NAPI's NIC, asked for once per boot."""
        if nic := self._booting.get(mac):
            return nic
        if mac in self._provisions or mac in self._no_address:
            return self._no_address.get(mac)
        is_known = mac in self._last_known.nics
        patience = KNOWN_NODE_PATIENCE_SECONDS if is_known else NEW_NODE_PATIENCE_SECONDS
        try:
            return await self._lookups.share(mac, lambda: self._look_up(mac), patience)
        except NapiError as error:
            if (known := self._last_known.nics.get(mac)) is None:
                raise InventoryUnavailable(str(error)) from error
            return self._booting.setdefault(mac, known)

    async def _look_up(self, mac: Mac) -> NicRecord | None:
        nic = await self._client.get_nic(mac)
        self._learn(mac, nic)
        return nic

    async def _provision(self, mac: Mac, place: Place) -> NicRecord:
        if nic := self._booting.get(mac):  # another copy of this DISCOVER got here first
            return nic
        exists = self._no_address.get(mac) is not None
        target = self._pool.target(place)
        try:
            nic = await self._provisioner.provision(mac, target, str(place.tag), exists=exists)
        finally:
            self._no_address.pop(mac, None)  # after a failure, too, NAPI may have the NIC
        self._learn(mac, nic)
        return nic

    def _learn(self, mac: Mac, nic: NicRecord | None) -> None:
        # NAPI has given the address to this NIC, so what we remember of its last holder is out of date.
        if nic and (address := nic.address) and (earlier := self.holder(address)) and earlier != mac:
            self._last_known.set_nic(earlier, None)
            self._booting.pop(earlier, None)
        self._last_known.set_nic(mac, nic)
        if nic and nic.ip:
            self._booting[mac] = nic
        else:
            self._booting.pop(mac, None)
            self._no_address[mac] = nic

    async def _all_nics(self) -> list[NicRecord]:
        try:
            return await self._client.list_nics(list(self._pool.uuids.values()))
        except NapiError as error:
            self._warn(f"{error}; listing only the NICs that booter has heard from")
            return list(self._last_known.nics.values())
