"""What the daemon reports."""

from collections.abc import Mapping
from enum import IntEnum, StrEnum

from msgspec import Struct

from booter.model.addresses import Ip, Mac
from booter.model.refusal import Reason, Refusal


class Level(IntEnum):
    """syslog priorities, which journald reads from a line's prefix."""

    ERROR = 3
    WARNING = 4
    INFO = 6


class Stage(StrEnum):
    """How far a node has come, in the order of a boot."""

    REFUSED = "refused"
    OFFERED = "offered"
    LEASED = "leased"
    LOADER = "loader"
    SCRIPT = "script"
    KERNEL = "kernel"
    INITRD = "initrd"
    FILE = "file"  # one of its platform's files

    def reaches(self, other: "Stage") -> bool:
        return _ORDER[self] >= _ORDER[other]


_ORDER = {stage: index for index, stage in enumerate(Stage)}


class Event(Struct, frozen=True, kw_only=True):
    kind: str  # the first word of the log line
    level: Level = Level.INFO
    mac: Mac | None = None
    rack: str | None = None
    reason: Reason | None = None
    details: Mapping[str, object] = {}
    evidence: Mapping[str, object] = {}  # for the timeline, and not the log
    message: str | None = None
    stage: Stage | None = None
    starts_boot: bool = False  # the stage may go backwards
    relay: Ip | None = None  # the one on whose timeline this goes too
    link_rack: str | None = None  # where that relay is, if option 82 names another rack
    xid: int | None = None
    is_incidental: bool = False  # a timeline counts these by kind, and keeps only the latest
    is_from_network: bool = False


def dropped(source: str, refusal: Refusal, mac: Mac | None = None) -> Event:
    """For a packet that never became a decision."""
    details = {"source": source}
    return Event(
        kind="dropped",
        level=Level.WARNING,
        reason=refusal.reason,
        mac=mac,
        details=details,
        message=refusal.message,
        is_from_network=True,
    )
