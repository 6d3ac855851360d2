"""The NAPI calls that booter makes."""

from collections.abc import Iterable
from typing import Any, TypeVar
from urllib.parse import quote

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
    Verbatim,
)
from booter.napi_client.service import MAX_READS_IN_FLIGHT, Client, Rejection, Service, UpstreamError

V = TypeVar("V", bound=Verbatim)

MAX_VALUES_IN_FILTER = 100  # keeps a request's line under 4 KiB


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
        """`with_tags` adds every nic tag, and with them the admin networks outside the pool."""
        pools = await self._service.get_all("/network_pools", PoolRecord, {"name": ADMIN})
        if len(pools) > 1:
            raise UpstreamError(f"NAPI has {len(pools)} pools named admin; rename all but one")
        pool = pools[0] if pools else None
        tags = await self.tags() if with_tags else []
        admin_tags = [tag.name for tag in tags if is_admin_tag(tag.name)]
        # Never /networks/admin: that crashes NAPI when no network has the name.
        names = dict.fromkeys([ADMIN, *(pool.nic_tags_present if pool else ()), *admin_tags])
        found = AdminNetworks(pool, await self._with_any("/networks", NetworkRecord, "nic_tag", names), tags)
        return found if with_tags else AdminNetworks(pool, list(filter(found.takes_new_nics, found.networks)))

    async def networks(self) -> list[NetworkRecord]:
        return await self._service.get_all("/networks", NetworkRecord, {})

    async def tags(self) -> list[TagRecord]:
        return await self._service.get_all("/nic_tags", TagRecord, {})

    async def require_nic(self, mac: Mac) -> NicRecord:
        return self._service.read(await self._service.get(_nic_path(mac)), NicRecord)

    async def get_nic(self, mac: Mac) -> NicRecord | None:
        try:
            return await self.require_nic(mac)
        except Rejection as rejection:
            if rejection.is_not_found:
                return None
            raise

    async def nics_on(self, network_uuids: Iterable[str]) -> list[NicRecord]:
        return await self._with_any("/nics", NicRecord, "network_uuid", network_uuids)

    async def nics_of(self, server: str) -> list[NicRecord]:
        return await self._service.get_all("/nics", NicRecord, {"belongs_to_uuid": server})

    async def aggregations_of(self, server: str) -> list[AggregationRecord]:
        return await self._service.get_all("/aggregations", AggregationRecord, {"belongs_to_uuid": server})

    async def provision_nic(self, mac: Mac, pool_or_network: str, nic_tag: str, *, boots: bool) -> NicRecord:
        """NAPI chooses the address: it does not protect a chosen one from a second new node."""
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
        """For a NIC that has none."""
        body = {"network_uuid": pool_or_network, "nic_tag": nic_tag}
        return await self._service.write("PUT", _nic_path(mac), body, NicRecord)

    async def take_over_address(self, mac: Mac, model: NicRecord, provides: list[str]) -> NicRecord:
        """Without `ip`, NAPI would change the NIC's tag and leave it on the old network."""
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
        """True of a NIC as booter provisions it, until a server takes it over."""
        return nic.belongs_to_type == "other" and nic.belongs_to_uuid == self._admin_uuid

    def server_of(self, nic: NicRecord) -> str | None:
        return None if nic.belongs_to_uuid in ("", self._admin_uuid) else nic.belongs_to_uuid

    async def _with_any(self, path: str, kind: type[V], key: str, values: Iterable[str]) -> list[V]:
        wanted, found = list(values), []
        for at in range(0, len(wanted), MAX_VALUES_IN_FILTER):
            any_of = ",".join(wanted[at : at + MAX_VALUES_IN_FILTER])
            found += await self._service.get_all(path, kind, {key: any_of})
        return found


def _nic_path(mac: Mac) -> str:
    return f"/nics/{mac.replace(':', '')}"
