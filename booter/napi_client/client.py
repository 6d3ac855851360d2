"""The NAPI calls that booter makes: one HTTP request each, with no retry and no cache."""

import asyncio
from typing import TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from booter.model.addresses import Mac
from booter.model.nic_tag import ADMIN
from booter.napi_client.records import AdminNetworks, ErrorRecord, NetworkRecord, NicRecord, PoolRecord

T = TypeVar("T")

MAX_READS_IN_FLIGHT = 16
READ_TIMEOUT_SECONDS = 10.0
WRITE_TIMEOUT_SECONDS = 15.0
MAX_ANSWER_BYTES = 16 << 20
PAGE_SIZE = 1000  # NAPI's most; it cuts a list there without saying so
MAX_PAGES = 500


class NapiError(Exception):
    """No usable answer. After a write, nobody knows whether it took effect."""


class NapiRejection(NapiError):
    """NAPI understood, and said no."""

    def __init__(self, call: str, status: int, error: ErrorRecord) -> None:
        causes = "; ".join(each.message for each in error.errors) or error.message
        super().__init__(f"NAPI answered {call} with {status}: {causes}")
        self.is_not_found = status == 404 and error.code == "ResourceNotFound"
        self.is_duplicate = any(each.code == "Duplicate" for each in error.errors)
        # A full network has its own code; a full pool has only this sentence.
        self.is_full = error.code == "SubnetFull" or any(
            each.message.endswith("are full") for each in error.errors
        )


class NapiClient:
    def __init__(self, url: str, admin_uuid: str) -> None:
        self._url = url
        self._shown_url = URL(url).with_user(None)
        self._admin_uuid = admin_uuid
        self._session = aiohttp.ClientSession()
        self._reads = asyncio.Semaphore(MAX_READS_IN_FLIGHT)

    async def close(self) -> None:
        await self._session.close()

    async def admin_networks(self) -> AdminNetworks:
        """Two requests, however many racks there are."""
        pools = await self._get("/network_pools", list[PoolRecord], {"name": ADMIN})
        if len(pools) > 1:
            raise NapiError(f"NAPI has {len(pools)} pools named admin; rename all but one")
        pool = pools[0] if pools else None
        # Never /networks/admin: that crashes NAPI when no network has the name.
        tags = dict.fromkeys([ADMIN, *(pool.nic_tags_present if pool else ())])
        networks = await self._list("/networks", list[NetworkRecord], {"nic_tag": ",".join(tags)})
        members = pool.networks if pool else []
        return AdminNetworks(pool, [each for each in networks if each.uuid in members or each.name == ADMIN])

    async def get_nic(self, mac: Mac) -> NicRecord | None:
        try:
            return await self._get(_nic_path(mac), NicRecord)
        except NapiRejection as rejection:
            if rejection.is_not_found:
                return None
            raise

    async def list_nics(self, network_uuids: list[str]) -> list[NicRecord]:
        if not network_uuids:
            return []
        return await self._list("/nics", list[NicRecord], {"network_uuid": ",".join(network_uuids)})

    async def provision_nic(self, mac: Mac, pool_or_network: str, nic_tag: str) -> NicRecord:
        """NAPI chooses the address: it does not protect a chosen one from a second new node."""
        body = {
            "mac": mac,
            "owner_uuid": self._admin_uuid,
            "belongs_to_uuid": self._admin_uuid,
            "belongs_to_type": "other",
            "nic_tag": nic_tag,
            "nic_tags_provided": [nic_tag],
        }
        path = f"/networks/{quote(pool_or_network, safe='')}/nics"
        return self._decode(await self._call("POST", path, body=body), NicRecord)

    async def give_address(self, mac: Mac, pool_or_network: str, nic_tag: str) -> NicRecord:
        """For a NIC that has none."""
        body = {"network_uuid": pool_or_network, "nic_tag": nic_tag}
        return self._decode(await self._call("PUT", _nic_path(mac), body=body), NicRecord)

    async def delete_nic(self, mac: Mac) -> None:
        await self._call("DELETE", _nic_path(mac))

    def is_unclaimed(self, nic: NicRecord) -> bool:
        """True of a NIC as booter provisions it, until a server takes it over."""
        return nic.belongs_to_type == "other" and nic.belongs_to_uuid == self._admin_uuid

    async def _list(self, path: str, kind: type[list[T]], query: dict[str, str]) -> list[T]:
        items: list[T] = []
        for _ in range(MAX_PAGES):
            page = await self._get(path, kind, query | {"limit": str(PAGE_SIZE), "offset": str(len(items))})
            items += page
            if len(page) < PAGE_SIZE:
                return items
        raise NapiError(f"NAPI's {path} lists more than the limit of {MAX_PAGES * PAGE_SIZE}")

    async def _get(self, path: str, kind: type[T], query: dict[str, str] | None = None) -> T:
        async with self._reads:
            return self._decode(await self._call("GET", path, query=query), kind)

    async def _call(
        self, method: str, path: str, query: dict[str, str] | None = None, body: object = None
    ) -> bytearray:
        call = f"{method} {path}"
        seconds = READ_TIMEOUT_SECONDS if method == "GET" else WRITE_TIMEOUT_SECONDS
        data = bytearray()
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.request(
                    method, self._url + path, params=query, json=body, allow_redirects=False
                ) as response,
            ):
                async for chunk in response.content.iter_any():
                    data += chunk
                    if len(data) > MAX_ANSWER_BYTES:
                        raise NapiError(f"NAPI's answer to {call} is over {MAX_ANSWER_BYTES >> 20} MiB")
        except TimeoutError:
            raise NapiError(f"NAPI at {self._shown_url} did not answer {call} in {seconds:g} s") from None
        except aiohttp.ClientError as error:
            # A response error's text holds the whole URL, and with it any password.
            cause = error.message if isinstance(error, aiohttp.ClientResponseError) else error
            raise NapiError(f"cannot reach NAPI at {self._shown_url}: {cause}") from error
        if response.status in (200, 204):
            return data
        if 400 <= response.status < 500 or response.status == 507:
            raise NapiRejection(call, response.status, self._decode(data, ErrorRecord))
        raise NapiError(f"NAPI at {self._shown_url} answered {call} with {response.status}")

    def _decode(self, data: bytearray, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise NapiError(
                f"{self._shown_url} did not answer as NAPI does ({error}); check napi.url"
            ) from error


def _nic_path(mac: Mac) -> str:
    return f"/nics/{mac.replace(':', '')}"
