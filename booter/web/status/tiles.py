"""A node as its rack's row shows it."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from booter.explain.causes import Cause
from booter.explain.judge import STALL_SECONDS
from booter.journal.event import Stage
from booter.journal.journal import Journal
from booter.journal.progress import Progress
from booter.model.addresses import Mac
from booter.model.machine import State
from booter.web.status.verdicts import Finding, seems_booted
from booter.web.views import INSTALLED, INSTALLING

MAX_NAME_LENGTH = 253
NO_RACK = "~"  # stands for the nodes in none: no rack id has this character


class Condition(StrEnum):
    REFUSED = "refused"
    STALLED = "stalled"
    BOOTING = "booting"
    DONE = "done"  # booter has nothing more to give it
    ORDERED = "ordered"  # It is at rest, and its next network boot wipes it.
    WAITING = "waiting"  # It is at rest, and has no install order.
    UNHEARD = "unheard"
    UNCHECKED = "unchecked"  # silent, and its timeline has yet to be read


TROUBLES = (Condition.REFUSED, Condition.STALLED)


class Tile(Struct, frozen=True, gc=False):
    mac: Mac | None
    name: str | None
    ip: str | None
    rack: str
    stage: str | None
    condition: Condition
    cause: str | None
    heard: float | None
    state: State | None
    will_be_wiped: bool
    waits_for_order: bool


def tile_of(node: Mapping[str, Any], progress: Progress | None, finding: Finding | None, now: float) -> Tile:
    """`node` is its entry in `booter nodes`."""
    stage, rack = node["stage"], node["rack"]
    name = node["hostname"] or (finding.client_name if finding else None)
    if progress is None or progress.stage is None:
        condition, cause = Condition.DONE if stage in (Stage.LEASED, INSTALLED) else Condition.UNHEARD, None
    else:
        condition, cause = _condition(stage, progress, finding, now)
        # The operator looks for it where it stands, which need not be where its address is.
        rack = progress.link_rack or (progress.rack if progress.reason else rack)
    heard = progress.at if progress and progress.stage else None
    tile = Tile(
        node["mac"],
        name and name[:MAX_NAME_LENGTH],
        node["ip"],
        rack or NO_RACK,
        stage,
        condition,
        cause,
        heard,
        node["state"],
        node["will_be_wiped"],
        node["waits_for_order"],
    )
    return _with_state(tile)


def _with_state(tile: Tile) -> Tile:
    """Corrects a condition that the boot alone gave: a boot from an empty disk also ends well."""
    if tile.state is State.INSTALL_FAILED and tile.condition not in TROUBLES:
        return replace(tile, condition=Condition.STALLED, cause=Cause.INSTALL_FAILED)
    if tile.condition is Condition.DONE and (tile.will_be_wiped or tile.waits_for_order):
        return replace(tile, condition=Condition.ORDERED if tile.will_be_wiped else Condition.WAITING)
    return tile


def freshened(tile: Tile, journal: Journal) -> Tile:
    """On a large site a census is seconds old, and a boot's stages are shorter than that."""
    progress = journal.progress(tile.mac) if tile.mac else None
    if not (progress and progress.stage) or progress.at == tile.heard or progress.stage == tile.stage:
        return tile
    if tile.condition in TROUBLES or tile.stage in (INSTALLING, INSTALLED):  # the stage alone does not tell
        return tile
    condition, cause = _condition(progress.stage, progress, None, journal.clock())
    tile = replace(tile, stage=progress.stage, condition=condition, cause=cause, heard=progress.at)
    return _with_state(tile)


def _condition(
    stage: str, progress: Progress, finding: Finding | None, now: float
) -> tuple[Condition, str | None]:
    if progress.stage is Stage.REFUSED:
        return Condition.REFUSED, progress.reason
    has_booted = seems_booted(progress)
    if finding is None and not has_booted and now - progress.at > STALL_SECONDS:
        return Condition.UNCHECKED, None
    if finding is None or (has_booted and finding.as_of != progress.at):
        is_under_way = not has_booted
    elif finding.cause:
        return Condition.STALLED, finding.cause
    else:
        is_under_way = finding.is_under_way
    return Condition.BOOTING if is_under_way or stage == INSTALLING else Condition.DONE, None
