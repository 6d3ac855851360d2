"""What a caller of `allocate` asks for, and what it is given."""

from msgspec import Struct

from booter.model.addresses import Ip, Mac
from booter.model.network import Network, Rack

MAX_COUNT = 4096  # addresses in one call
MAX_PER_NIC = 16_384
MAX_KEY_LENGTH = 128


class Want(Struct, frozen=True):
    purpose: str
    count: int
    family: int
    tag: str | None = None

    def __str__(self) -> str:
        tagged = f" tagged {self.tag}" if self.tag else ""
        return f"{self.count} IPv{self.family} {self.purpose} address{'es' * (self.count != 1)}{tagged}"


class Spot(Struct, frozen=True):
    """Where a NIC is."""

    rack: Rack | None  # None on the site-wide networks
    host: Mac | None = None

    @property
    def rack_key(self) -> str | None:
        return self.rack.key if self.rack else None

    def __str__(self) -> str:
        return f"rack {self.rack.id}" if self.rack else "the site-wide networks"


class Address(Struct, frozen=True):
    ip: Ip
    network: Network


class Grant(Struct, frozen=True):
    mac: Mac
    spot: Spot | None  # None while it is deferred
    addresses: tuple[Address, ...]
