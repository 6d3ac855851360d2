"""Who in a rack will be wiped and who waits for an install order, each with the command."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from booter.explain.documents import NodeDocument
from booter.model.text import span

MAX_NAMED = 5


class Prospect(StrEnum):
    WIPE = "wipe"
    ARRIVALS = "arrivals"  # The rack's order covers machines that have yet to come.
    WAIT = "wait"


class Pending(Struct, frozen=True, gc=False):
    """A node that will be wiped, or waits for an order."""

    prospect: Prospect
    name: str  # It goes into a command, so it is never the name that a client calls itself.
    rack: str | None  # The one whose `--rack` reaches it, which need not be where it was heard.


class InstallNote(Struct, frozen=True, gc=False):
    prospect: Prospect
    node_count: int
    text: str


def pending_of(node: NodeDocument) -> Pending | None:
    """Returns what is pending for an entry of `booter nodes`, if anything is."""
    if not (node.will_be_wiped or node.waits_for_order):
        return None
    prospect = Prospect.WIPE if node.will_be_wiped else Prospect.WAIT
    return Pending(prospect, node.name, node.rack)


def install_notes(rack: str, pending: Sequence[Pending], order_seconds: float | None) -> list[InstallNote]:
    """Words a rack's prospects. `order_seconds` is how long its order for later arrivals still lasts."""
    notes = []
    if wiped := [node for node in pending if node.prospect is Prospect.WIPE]:
        text = (
            f"{_named(wiped)} will be wiped at the next network boot. "
            f"To stop that, run 'booter install {_whom(wiped, rack)} --cancel'"
        )
        notes.append(InstallNote(Prospect.WIPE, len(wiped), text))
    if order_seconds is not None:
        text = (
            f"Any new machine that boots in this rack within {span(order_seconds)} will be wiped. "
            f"To stop that, run 'booter install --rack {rack} --cancel'"
        )
        notes.append(InstallNote(Prospect.ARRIVALS, 0, text))
    if waiting := [node for node in pending if node.prospect is Prospect.WAIT]:
        text = (
            f"{_named(waiting)} {'waits' if len(waiting) == 1 else 'wait'} for an install order. "
            f"To give it, run 'booter install {_whom(waiting, rack)}'"
        )
        notes.append(InstallNote(Prospect.WAIT, len(waiting), text))
    return notes


def _named(nodes: Sequence[Pending]) -> str:
    names = ", ".join(node.name for node in nodes[:MAX_NAMED])
    rest = ", ..." if len(nodes) > MAX_NAMED else ""
    return f"{len(nodes):,} {'node' if len(nodes) == 1 else 'nodes'} ({names}{rest})"


def _whom(nodes: Sequence[Pending], rack: str) -> str:
    if len(nodes) <= MAX_NAMED:
        return " ".join(node.name for node in nodes)
    is_all_here = all((node.rack or "").lower() == rack.lower() for node in nodes)
    return f"--rack {rack}" if is_all_here else "NODE..."
