"""The NAPI calls that booter makes."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from booter.meters import Meters
from booter.model.addresses import Mac
from booter.model.nic_tag import ADMIN, is_admin_tag
from booter.model.triton import Napi
from booter.napi_client.records import (
    AdminNetworks,
    AggregationRecord,
    NetworkRecord,
    NicRecord,
    PoolRecord,
    TagRecord,
)
from booter.napi_client.service import MAX_READS_IN_FLIGHT, Client, Rejection, Service, UpstreamError

# NAPI takes any number of UUIDs in a filter, but Node.js takes only 8 KiB of request line and headers.
MAX_UUIDS_IN_FILTER = 100

# A fabric is a tenant's overlay, and in no rack. There may be one for every account.
NO_FABRICS = {"fabric": "false"}

_FURTHER_POOL_NAME = re.compile(rf"{ADMIN}_[0-9]+")


class NapiClient(Client):
    def __init__(
        self, napi: Napi, max_reads: int = MAX_READS_IN_FLIGHT, meters: Meters | None = None
    ) -> None:
        super().__init__(
            Service("NAPI", napi.url, keep_alive=napi.keep_alive, max_reads=max_reads, meters=meters)
        )
        self._admin_uuid = napi.admin_uuid

    async def ping(self) -> dict[str, Any]:
        return await self._service.get("/ping")

    async def admin_networks(self, *, with_tags: bool) -> AdminNetworks:
        """Reads the admin pools and their networks.

        `with_tags` adds every nic tag, and the networks that have an admin tag but are in no admin pool.
        """
        pools = await self._service.get_all("/network_pools", PoolRecord, {})
        named_admin = [pool for pool in pools if pool.name == ADMIN]
        if len(named_admin) > 1:
            raise UpstreamError(
                f"NAPI has {len(named_admin)} pools named admin; rename all but one, as admin_2 and so on"
            )
        found = AdminNetworks(
            pool=named_admin[0] if named_admin else None,
            tags=await self.tags() if with_tags else [],
            further_pools=[pool for pool in pools if _FURTHER_POOL_NAME.fullmatch(pool.name)],
        )

        def is_wanted(network: NetworkRecord) -> bool:
            if network.uuid in found.pool_uuids:
                return True
            return is_admin_tag(network.nic_tag) and (with_tags or network.name == ADMIN)

        # The choice is made here, because NAPI refuses a nic_tag filter of over 64 characters, which is
        # four racks. Nor can we ask for /networks/admin, which crashes NAPI when no network has that name.
        return replace(found, networks=list(filter(is_wanted, await self.networks())))

    async def networks(self) -> list[NetworkRecord]:
        """Lists the networks of every purpose, without tenants' fabrics."""
        return await self._service.get_all("/networks", NetworkRecord, NO_FABRICS)

    async def tags(self) -> list[TagRecord]:
        return await self._service.get_all("/nic_tags", TagRecord, {})

    async def require_nic(self, mac: Mac) -> NicRecord:
        """Returns a NIC, or raises Rejection if NAPI has none with that MAC."""
        return self._service.read(await self._service.get(_nic_path(mac)), NicRecord)

    async def get_nic(self, mac: Mac) -> NicRecord | None:
        try:
            return await self.require_nic(mac)
        except Rejection as rejection:
            if rejection.is_not_found:
                return None
            raise

    async def nics_on(self, network_uuids: Iterable[str]) -> list[NicRecord]:
        uuids, nics = list(network_uuids), []
        for start in range(0, len(uuids), MAX_UUIDS_IN_FILTER):
            any_of = ",".join(uuids[start : start + MAX_UUIDS_IN_FILTER])
            nics += await self._service.get_all("/nics", NicRecord, {"network_uuid": any_of})
        return nics

    async def nics_of(self, server: str) -> list[NicRecord]:
        return await self._service.get_all("/nics", NicRecord, {"belongs_to_uuid": server})

    async def aggregations_of(self, server: str) -> list[AggregationRecord]:
        return await self._service.get_all("/aggregations", AggregationRecord, {"belongs_to_uuid": server})

    async def provision_nic(self, mac: Mac, pool_or_network: str, nic_tag: str, *, boots: bool) -> NicRecord:
        """Creates a NIC. NAPI chooses its address, since it would not protect one that we chose."""
        body = {
            "mac": mac,
            "owner_uuid": self._admin_uuid,
            "belongs_to_uuid": self._admin_uuid,
            "belongs_to_type": "other",
            "nic_tag": nic_tag,
            **({"nic_tags_provided": [nic_tag]} if boots else {}),
        }
        path = f"/networks/{quote(pool_or_network, safe='')}/nics"
        return await self._service.write("POST", path, body, NicRecord)

    async def give_address(self, mac: Mac, pool_or_network: str, nic_tag: str) -> NicRecord:
        """Has NAPI choose an address for a NIC that has none."""
        body = {"network_uuid": pool_or_network, "nic_tag": nic_tag}
        return await self._service.write("PUT", _nic_path(mac), body, NicRecord)

    async def take_over_address(self, mac: Mac, model: NicRecord, provides: list[str]) -> NicRecord:
        """Moves a NIC to the network and the address that `model` had.

        Without `ip`, NAPI would change the NIC's tag and leave it on the old network.
        """
        body = {
            "network_uuid": model.network_uuid,
            "ip": model.ip,
            "nic_tag": model.nic_tag,
            "nic_tags_provided": provides,
        }
        return await self._service.write("PUT", _nic_path(mac), body, NicRecord)

    async def delete_nic(self, mac: Mac) -> None:
        await self._service.delete(_nic_path(mac))

    def is_unclaimed(self, nic: NicRecord) -> bool:
        """Whether a NIC is still as booter provisions it, and no server has taken it over."""
        return nic.belongs_to_type == "other" and nic.belongs_to_uuid == self._admin_uuid

    def server_of(self, nic: NicRecord) -> str | None:
        """Returns the UUID of what a NIC belongs to, unless that is only the admin user."""
        return None if nic.belongs_to_uuid in ("", self._admin_uuid) else nic.belongs_to_uuid


def _nic_path(mac: Mac) -> str:
    return f"/nics/{mac.replace(':', '')}"
