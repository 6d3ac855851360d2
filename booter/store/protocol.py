"""What the rest of booter may ask about the head nodes that share a store, and about its backups."""

from collections.abc import Collection
from typing import Any, Protocol

from msgspec import Struct

from booter.journal.journal import Journal
from booter.model.addresses import Ip
from booter.model.refusal import Refusal
from booter.model.site import Site


class Heads(Protocol):
    """The head nodes that share a database, as this one last heard of them."""

    @property
    def failure(self) -> str | None:
        """Why this head is cut off from the database."""

    @property
    def peers(self) -> Collection[Ip]: ...

    @property
    def all_agree(self) -> bool:
        """Their site files are the same."""

    def announce(self, site: Site) -> None:
        """This head's site file is that one now."""

    def notices(self) -> list[str]:
        """What the operator should see to."""

    def documents(self) -> list[dict[str, Any]]:
        """Those of `booter heads`, this head first."""

    async def forget(self, ip: Ip) -> Refusal | None:
        """Raises InventoryUnavailable."""


class Restored(Struct, frozen=True):
    addresses: int
    nics: int
    warnings: list[str]


class Archive(Protocol):
    def losses(self) -> list[str]:
        """Returns a notice, with the command that mends it, for each loss of state that stands."""

    async def backup(self, journal: Journal) -> bytes: ...

    async def restore(self, data: bytes, journal: Journal, *, force: bool) -> Restored | Refusal:
        """Raises BadBackup and InventoryUnavailable, and then nothing has changed."""
