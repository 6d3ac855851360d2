"""One round of calls: all that NAPI and CNAPI say about the node that a NIC is in."""

import asyncio
from collections.abc import Sequence

from msgspec import Struct

from booter.napi_client.cnapi import CnapiClient
from booter.napi_client.napi import NapiClient
from booter.napi_client.records import AggregationRecord, BootRecord, NicRecord, PoolRecord, TagRecord
from booter.napi_client.service import UpstreamError
from booter.triton.admin_pool import AdminPool
from booter.triton.platforms import Platforms


class Hardware(Struct, frozen=True):
    nics: Sequence[NicRecord]
    aggregations: Sequence[AggregationRecord]

    def led_by(self, first: NicRecord) -> "Hardware":
        return Hardware([first, *(nic for nic in self.nics if nic.key != first.key)], self.aggregations)

    @property
    def tag_names(self) -> list[str]:
        """The tags that are provided or in use. A name with "/" is an overlay's, and no tag of its own."""
        names = [name for nic in self.nics for name in (*nic.nic_tags_provided, nic.nic_tag)]
        names += [name for bond in self.aggregations for name in bond.nic_tags_provided]
        return [name for name in dict.fromkeys(names) if name and "/" not in name]


class NodeFacts(Struct, frozen=True):
    hardware: Hardware  # Its boot NIC comes first.
    tags: Sequence[TagRecord]
    pool: PoolRecord | None  # This is the pool named admin.
    pool_tags: frozenset[str]  # These are the tags of all admin pools.
    boot: BootRecord
    is_linux: bool

    @property
    def nic(self) -> NicRecord:
        return self.hardware.nics[0]


def unset_hostname(nic: NicRecord) -> str:
    """Returns what CNAPI calls a server that has booted from this NIC and is not yet set up."""
    return nic.key.replace(":", "-")


async def hardware_of(server: str, napi: NapiClient) -> Hardware:
    nics = await napi.nics_of(server)
    return Hardware(nics, await napi.aggregations_of(server) if nics else [])  # A bond needs NICs.


class FactFetcher:
    def __init__(self, napi: NapiClient, cnapi: CnapiClient, pool: AdminPool, platforms: Platforms) -> None:
        self._napi = napi
        self._cnapi = cnapi
        self._pool = pool
        self._platforms = platforms

    async def server_of(self, nic: NicRecord) -> str | None:
        if server := self._napi.server_of(nic):
            return server
        return next((server.uuid for server in await self._cnapi.servers(unset_hostname(nic))), None)

    async def survey(self, nic: NicRecord, server: str | None) -> NodeFacts:
        try:
            async with asyncio.TaskGroup() as group:
                asking = group.create_task(self._cnapi.boot_params(server))
                hardware = await self._hardware(nic, server)
        except ExceptionGroup as errors:
            # Callers catch a bare UpstreamError. `except*` cannot give them one before Python 3.11.4,
            # which wraps whatever that clause raises in a new group, and Debian 12 has 3.11.2.
            if all(isinstance(error, UpstreamError) for error in errors.exceptions):
                raise errors.exceptions[0] from None
            raise
        boot = asking.result()
        tags = await self._pool.tags(hardware.tag_names)
        is_linux = await self._platforms.is_linux(boot.platform)
        return NodeFacts(hardware, tags, self._pool.record, self._pool.pool_tags, boot, is_linux)

    async def _hardware(self, nic: NicRecord, server: str | None) -> Hardware:
        listed = await hardware_of(server, self._napi) if server else Hardware([], [])
        newer = next((own for own in listed.nics if own.key == nic.key), None)
        if newer is None and server and nic.belongs_to_uuid == server:
            raise UpstreamError(f"NAPI's list of the NICs of {server} lacks {nic.key}")
        return listed.led_by(newer or nic)
