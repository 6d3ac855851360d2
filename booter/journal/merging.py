"""Which of two head nodes' accounts of a node or a relay holds."""

from msgspec.structs import replace

from booter.journal.progress import Progress, RelayStatus
from booter.model.refusal import Reason

LAG_SECONDS = 5.0  # by which one head may handle the same request later than another


def merge_progress(own: Progress, other: Progress) -> Progress:
    other_wins = _outranks(other, own) or not (
        _outranks(own, other) or (own.since, own.at) >= (other.since, other.at)
    )
    rate = {"minute": own.minute, "events_this_minute": own.events_this_minute}
    return replace(other if other_wins else own, at=max(own.at, other.at), **rate)


def merge_heard(own: RelayStatus, other: RelayStatus) -> RelayStatus:
    """Returns the later status. Each head gets a copy of every request, so the counts are not added."""
    return replace(other if other.at > own.at else own, requests=max(own.requests, other.requests))


def _outranks(further: Progress, behind: Progress) -> bool:
    """Whether `further` has come further in the same boot, and so holds even if it is the older."""
    if further.stage is None or behind.stage is None or further.reason:
        return False
    if behind.reason:  # a head that is cut off refuses what another serves
        return behind.reason is Reason.INVENTORY_UNAVAILABLE and further.at > behind.at - LAG_SECONDS
    if behind.stage.reaches(further.stage):
        return False
    return behind.began < further.since or _is_one_exchange(further, behind)


def _is_one_exchange(own: Progress, other: Progress) -> bool:
    if own.answered is None or other.answered is None:
        return False
    return own.answered[0] == other.answered[0] and abs(own.since - other.since) < LAG_SECONDS
