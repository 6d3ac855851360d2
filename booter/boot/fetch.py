"""A request for a file, and the ways to deny it."""

from enum import Enum

from msgspec import Struct

from booter.model.addresses import Ip
from booter.model.refusal import Trouble

MAX_NAME_LENGTH = 1024


class Fetch(Struct, frozen=True):
    transport: str
    client: Ip
    name: str
    is_probe: bool = False  # so it is no step of the node at that address
    is_look: bool = False  # it asks only for the size, so no boot has begun

    @property
    def path(self) -> str:
        """Relative to root. Some firmware writes backslashes, or starts with a slash."""
        return "/".join(part for part in self.name.replace("\\", "/").split("/") if part not in ("", "."))


class Denial(Enum):
    NOT_FOUND = "not-found"
    FORBIDDEN = "forbidden"
    UNAVAILABLE = "unavailable"
    FAILED = "failed"  # its template did


class Denied(Struct, frozen=True):
    kind: Denial
    cause: str  # for the log: it may name paths that the client has no business knowing
    fix: str | None = None

    @property
    def message(self) -> str:
        return Trouble(self.cause, self.fix).message
