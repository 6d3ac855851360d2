"""Which relays are silent, and which of those silences are a fault."""

from msgspec import Struct

from booter.journal.journal import TRY_SECONDS
from booter.web.status.rows import Row
from booter.web.status.tiles import NO_RACK, Condition

RECENT_SECONDS = 86400.0


class Silence(Struct, frozen=True, gc=False):
    rack: str
    address: str | None  # None for a rack whose relays booter does not know
    heard: float | None
    is_suspect: bool


def silences_in(row: Row, now: float) -> list[Silence]:
    """Renewals go straight to the server, so the relays of a rack that runs well fall silent too."""
    if row.rack == NO_RACK:
        return []
    if row.heard is None:
        is_awaited = Condition.UNHEARD in row.counts and Condition.DONE not in row.counts
        addresses: list[str | None] = [each.address for each in row.relays]
        return [Silence(row.rack, each, None, is_awaited) for each in addresses or [None]]
    latest = max((each.heard or 0.0 for each in row.relays), default=0.0)
    return [
        Silence(
            row.rack,
            each.address,
            each.heard,
            # Both switches of a pair forward every broadcast. One that is long gone has been retired.
            is_suspect=now - latest < RECENT_SECONDS
            and latest - (each.heard or 0.0) > TRY_SECONDS
            and (each.is_declared or now - (each.heard or 0.0) < RECENT_SECONDS),
        )
        for each in row.relays
        if now - (each.heard or 0.0) > TRY_SECONDS
    ]
