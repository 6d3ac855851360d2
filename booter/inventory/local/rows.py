"""What is stored about an address, and what a store must do with it."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from booter.model.addresses import Ip, Mac
from booter.model.network import Network
from booter.model.nic_tag import NicTag


class Kind(StrEnum):
    LEASE = "lease"
    PIN = "pin"
    RETIRED = "retired"  # its node has a pin now, but may still be using this
    DECLINED = "declined"
    EQUIPMENT = "equipment"  # seen in use by a relay or a head node
    FREED = "freed"


OWNED = frozenset({Kind.LEASE, Kind.PIN, Kind.RETIRED})

_parse_tag = lru_cache(maxsize=1024)(NicTag.parse)


class Row(Struct, frozen=True, gc=False):
    ip: Ip
    kind: Kind
    mac: Mac | None
    subnet: str  # with nic_tag, where it was given out: the site file may forget that network
    nic_tag: str
    at: float  # a lease's last ACK; for the other kinds, when the row became one
    expires: float = 0.0  # the end of the longest lease that its holder was granted

    @classmethod
    def on(cls, network: Network, ip: Ip, kind: Kind, mac: Mac | None, now: float) -> "Row":
        return cls(ip, kind, mac, str(network.subnet), str(network.tag), now)

    @property
    def tag(self) -> NicTag:
        return _parse_tag(self.nic_tag)

    def disowned(self, now: float) -> "Row":
        """This row once its MAC has no more to do with it."""
        if self.kind is Kind.DECLINED:
            return replace(self, mac=None)
        return replace(self, kind=Kind.FREED, mac=None, at=now, expires=0.0)


Swap = tuple[Row | None, Row]  # the row that we believe is stored, and the one to store in its place


class Store(Protocol):
    async def load(self) -> list[Row]: ...

    async def write(self, changes: Sequence[Sequence[Swap]], seen: Collection[Row]) -> list[list[Row] | None]:
        """Commit, in one go, each change whose beliefs all hold, and the times of leases seen.

        Per change: None if it is stored, else the stored rows of its addresses and MACs.
        """

    async def close(self) -> None: ...
