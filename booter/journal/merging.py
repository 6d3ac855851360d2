"""Which of two head nodes' accounts of a node or a relay holds."""

from msgspec.structs import replace

from booter.journal.progress import Heard, Progress

LAG_SECONDS = 5.0  # by which one head may handle the same request later than another


def merge_progress(own: Progress, other: Progress) -> Progress:
    if own.stage and other.stage and own.stage is not other.stage and _is_one_exchange(own, other):
        other_wins = other.stage.reaches(own.stage)
    else:
        other_wins = (other.since, other.at) > (own.since, own.at)
    rate = {"minute": own.minute, "events_this_minute": own.events_this_minute}
    return replace(other if other_wins else own, at=max(own.at, other.at), **rate)


def merge_heard(own: Heard, other: Heard) -> Heard:
    """Each head gets a copy of every request, so the counts do not add up."""
    return replace(other if other.at > own.at else own, requests=max(own.requests, other.requests))


def _is_one_exchange(own: Progress, other: Progress) -> bool:
    if own.answered is None or other.answered is None or own.reason or other.reason:
        return False
    return own.answered[0] == other.answered[0] and abs(own.since - other.since) < LAG_SECONDS
