"""The CNAPI calls that booter makes."""

from typing import Any
from urllib.parse import quote

from booter.meters import Meters
from booter.napi_client.records import BootRecord, PlatformRecord, ServerRecord
from booter.napi_client.service import MAX_READS_IN_FLIGHT, Client, Rejection, Service

DEFAULT = "default"


class CnapiClient(Client):
    def __init__(
        self,
        url: str,
        *,
        keep_alive: bool,
        max_reads: int = MAX_READS_IN_FLIGHT,
        meters: Meters | None = None,
    ) -> None:
        super().__init__(Service("CNAPI", url, keep_alive=keep_alive, max_reads=max_reads, meters=meters))

    async def boot_document(self, server: str) -> dict[str, Any]:
        """Returns a server's boot parameters as CNAPI gives them."""
        return await self._service.get(f"/boot/{quote(server, safe='')}")

    async def boot_params(self, server: str | None) -> BootRecord:
        """Returns the server's boot parameters, or the default ones if CNAPI knows no such server."""
        document = None
        try:
            document = await self.boot_document(server) if server else None
        except Rejection as rejection:
            if not rejection.is_not_found:
                raise
        return self._service.read(document or await self.boot_document(DEFAULT), BootRecord)

    async def servers(self, hostname: str | None = None) -> list[ServerRecord]:
        query = {"hostname": hostname} if hostname else {}
        return await self._service.get_all("/servers", ServerRecord, query)

    async def platforms(self) -> dict[str, PlatformRecord]:
        """Lists the platforms by their stamps. It is slow, since CNAPI runs a script each time."""
        listed = await self._service.get("/platforms", {"os": "true"}, is_slow=True)
        return {stamp: self._service.read(platform, PlatformRecord) for stamp, platform in listed.items()}
