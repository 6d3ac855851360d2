"""The two forms of a Cluster: a head node alone, and one of several that share a database."""

from collections.abc import Collection
from importlib.metadata import version
from typing import Any

from booter.model.addresses import Ip
from booter.model.refusal import NotFound, Reason, Refusal
from booter.model.site import Site
from booter.store.ledger import Ledger
from booter.store.protocol import Heads


class SingleHead:
    peers = ()

    def __init__(self, site: Site) -> None:
        self._address = site.server.address

    async def catch_up(self) -> bool:
        return False

    def notices(self) -> list[str]:
        return []

    def documents(self) -> list[dict[str, Any]]:
        alone = {
            "address": str(self._address),
            "is_this_one": True,
            "state": "up",
            "seconds_ago": 0,
            "version": version("booter"),
            "site_differs_in": [],
        }
        return [alone]

    async def forget(self, ip: Ip) -> Refusal | None:
        raise NotFound(Reason.UNKNOWN_HOST, "without server.database there is no other head node")


class SharedHeads:
    def __init__(self, heads: Heads, ledger: Ledger) -> None:
        self.heads, self._ledger = heads, ledger
        self.notices, self.documents, self.forget = heads.notices, heads.documents, heads.forget

    @property
    def peers(self) -> Collection[Ip]:
        return self.heads.peers

    async def catch_up(self) -> bool:
        await self._ledger.catch_up()
        return True
