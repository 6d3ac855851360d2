"""What is stored about an address, a NIC or a machine, and what a store must do with it."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from functools import lru_cache
from sys import intern
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from booter.model.addresses import Ip, Mac
from booter.model.allocation import Spot, Want
from booter.model.awaited import Awaited
from booter.model.machine import Machine
from booter.model.network import Network
from booter.model.nic_tag import NicTag


class Kind(StrEnum):
    LEASE = "lease"
    PIN = "pin"
    RETIRED = "retired"  # its node has a pin now, or was given another while this did not fit the site file
    DECLINED = "declined"
    EQUIPMENT = "equipment"  # seen in use by a relay or a head node
    FREED = "freed"
    ALLOCATED = "allocated"
    INTERFACE = "interface"  # for a network that its node's interfaces declare


BY_DHCP = frozenset({Kind.LEASE, Kind.PIN, Kind.RETIRED})
OWNED = BY_DHCP | {Kind.ALLOCATED, Kind.INTERFACE}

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
        return cls(ip, kind, mac, intern(str(network.subnet)), network.tag.spelling, now)

    @property
    def tag(self) -> NicTag:
        return _parse_tag(self.nic_tag)

    @property
    def is_booted_on(self) -> bool:
        """DHCP gives it, or has ACKed it."""
        return self.kind in BY_DHCP or (self.kind in OWNED and self.expires > 0)

    def disowned(self, now: float) -> "Row":
        """This row once its MAC has no more to do with it."""
        if self.kind is Kind.DECLINED:
            return replace(self, mac=None)
        return replace(self, kind=Kind.FREED, mac=None, at=now, expires=0.0)


class Order(Struct, frozen=True):
    """A call of `allocate` that is deferred, or has a key by which a retry finds it. Stored as JSON."""

    want: Want
    key: str | None = None
    addresses: tuple[str, ...] = ()  # none while it is deferred


class Nic(Struct, frozen=True, gc=False):
    """What `allocate` and `bind` were told. One that has only its MAC is not stored."""

    mac: Mac
    host: Mac | None = None
    rack: str | None = None
    orders: tuple[Order, ...] = ()

    @property
    def key(self) -> str:
        return self.mac

    @property
    def is_blank(self) -> bool:
        return not (self.host or self.rack or self.orders)

    @property
    def deferred(self) -> list[Order]:
        return [each for each in self.orders if not each.addresses]

    def placed(self, spot: Spot, filled: Sequence[tuple[Order, Sequence[Row]]]) -> "Nic":
        waiting = [each for each in self.orders if not any(each is order for order, _ in filled)]
        keyed = [
            replace(order, addresses=tuple(str(row.ip) for row in rows))
            for order, rows in filled
            if order.key
        ]
        return Nic(self.mac, spot.host, spot.rack.id if spot.rack else None, (*waiting, *keyed))

    def without(self, ip: Ip) -> "Nic":
        """A key is forgotten with its last address."""
        orders = [
            replace(each, addresses=tuple(other for other in each.addresses if other != str(ip)))
            for each in self.orders
            if each.addresses != (str(ip),)
        ]
        return replace(self, orders=tuple(orders))


Record = Nic | Machine | Awaited
PARTS: dict[type[Record], str] = {
    Nic: "nics",
    Machine: "machines",
    Awaited: "awaited",
}  # As stores name them.
Swap = tuple[Row | None, Row]  # the row that we believe is stored, and the one to store in its place


def blank(record: Record) -> Record:
    """Returns the record that deletes this one."""
    return Awaited(record.key) if isinstance(record, Awaited) else type(record)(record.mac)


class Write(Struct, frozen=True):
    """Stored together or not at all."""

    swaps: Sequence[Swap]
    records: Sequence[tuple[Record | None, Record]] = ()


class Stored(Struct, frozen=True):
    rows: Sequence[Row] = ()
    records: Sequence[Record] = ()


class Behind(Exception):
    """Nothing was written, since another head has changed some of the same addresses or MACs."""


class Store(Protocol):
    async def load(self) -> Stored: ...

    async def write(self, changes: Sequence[Write], seen: Collection[Row]) -> list[Stored | None]:
        """Commit, in one go, each change whose beliefs all hold, and the times of leases seen.

        Per change: None if it is stored, else what is stored about its addresses and MACs, with a
        blank record for each that it names and the store lacks.
        """

    async def close(self) -> None: ...
