"""What the rest of booter may ask of an inventory."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from booter.model.addresses import Ip, Mac
from booter.model.place import Assignment, Place
from booter.model.refusal import BooterError, Refusal
from booter.model.site import Site


class InventoryUnavailable(BooterError):
    """It could not be asked, or could not store. Never to be taken for "no such node"."""


class Usage(Struct, frozen=True):
    free: int
    used: int


class Inventory(Protocol):
    """Any coroutine here but `open`, `apply` and `close` may raise InventoryUnavailable."""

    @property
    def site(self) -> Site:
        """The site in force, with the inventory's networks. Read it once per request."""

    async def open(self) -> list[str]:
        """Load what is stored. Returns warnings."""

    async def apply(self, site: Site) -> list[str]:
        """Put a reloaded site in force, deleting nothing. Returns warnings."""

    async def close(self) -> None: ...

    async def look_again(self, mac: Mac, *, is_last_chance: bool) -> None:
        """A request named an unknown rack: bring `site` up to date, if it can be behind.

        `is_last_chance` says that the node will otherwise be given a site-wide address.
        """

    async def find(self, mac: Mac) -> Sequence[Assignment]:
        """Every address stored for a NIC; none for a stranger."""

    def holder(self, ip: Ip) -> Mac | None:
        """Who has an address, as far as is known without asking anyone."""

    async def offer(self, mac: Mac, place: Place, wanted: Ip | None, netboots: bool) -> Ip | Refusal:
        """An address for a NIC that has no usable one in this place."""

    async def commit(self, mac: Mac, place: Place, ip: Ip) -> Refusal | None:
        """Make `ip` the NIC's address. Once this returns None it is stored, and may be ACKed."""

    def withdraw_offer(self, mac: Mac, place: Place) -> None: ...

    async def decline(self, assignment: Assignment) -> str:
        """The holder found its address in use. Returns what was done about it."""

    def keep_out(self, ip: Ip) -> None:
        """A relay or a head node has this address, so no new node may be given it."""

    def end_boot(self, mac: Mac) -> None:
        """The node has its script, so what was remembered for this boot may go."""

    async def release(self, mac: Mac, ip: Ip | None) -> Sequence[Ip] | Refusal:
        """Free one of a NIC's addresses, or all. Returns those freed."""

    async def assignments(self) -> Sequence[Assignment]:
        """The addresses of all nodes."""

    async def usage(self) -> Mapping[str, Usage]:
        """By network name."""
