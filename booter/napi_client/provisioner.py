"""Gets NICs their addresses at a pace that NAPI can bear."""

import asyncio
from collections import defaultdict

from booter.model.addresses import Mac
from booter.napi_client.client import NapiClient, NapiError, NapiRejection
from booter.napi_client.records import NicRecord

# Provisions in one network collide and retry inside NAPI: with 4 in flight the slowest takes about
# a second, and with 200 most of them fail.
MAX_PER_NETWORK = 4
MAX_IN_ALL = 16
ATTEMPTS = 3
RETRY_PAUSE_SECONDS = 0.25


class Provisioner:
    def __init__(self, client: NapiClient) -> None:
        self._client = client
        self._by_tag: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(MAX_PER_NETWORK)
        )
        self._in_all = asyncio.Semaphore(MAX_IN_ALL)

    async def provision(self, mac: Mac, pool_or_network: str, nic_tag: str, *, exists: bool) -> NicRecord:
        """Returns the NIC with an address. `exists` says that NAPI has it, without one."""
        async with self._by_tag[nic_tag], self._in_all:
            for attempt in range(ATTEMPTS):
                await asyncio.sleep(RETRY_PAUSE_SECONDS * attempt)
                write = self._client.give_address if exists else self._client.provision_nic
                try:
                    nic: NicRecord | None = await write(mac, pool_or_network, nic_tag)
                    failure = NapiError(f"NAPI gave {mac} no address")
                except NapiError as error:
                    if isinstance(error, NapiRejection) and not (error.is_duplicate or error.is_not_found):
                        raise
                    # A write that timed out or gave 500 has often been made all the same.
                    failure, nic = error, await self._client.get_nic(mac)
                if nic and nic.ip:
                    return nic
                exists = nic is not None
        raise failure
