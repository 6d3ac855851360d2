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
        """Why this head is cut off from the database, or None if it is not."""

    @property
    def peers(self) -> Collection[Ip]:
        """The addresses of the other head nodes."""

    @property
    def all_agree(self) -> bool:
        """Whether all heads have the same site file."""

    def announce(self, site: Site) -> None:
        """Tells the other heads which site file this one has now."""

    def notices(self) -> list[str]:
        """Returns a sentence for each fault that the operator should see to."""

    def documents(self) -> list[dict[str, Any]]:
        """Returns what `booter heads` lists, with this head first."""

    async def forget(self, ip: Ip) -> Refusal | None:
        """Takes a head that is gone for good off the record. Raises InventoryUnavailable."""


class Restored(Struct, frozen=True):
    """What a restore has put in the database."""

    addresses: int
    nics: int
    warnings: list[str]


class Archive(Protocol):
    """Makes and restores backups, and reports lost state."""

    def losses(self) -> list[str]:
        """Returns a notice, with the command that mends it, for each loss of state that stands."""

    async def backup(self, journal: Journal) -> bytes: ...

    async def restore(self, data: bytes, journal: Journal, *, force: bool) -> Restored | Refusal:
        """Restores a backup. If it raises BadBackup or InventoryUnavailable, nothing has changed."""
