"""What needs attention: nodes that fail alike, and relays at fault, each with why and the fix."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct

from booter.explain.causes import Cause
from booter.explain.fixes import Fix
from booter.explain.next_boot import NextBoot, state_in_words
from booter.explain.node import verdict_with_fixes
from booter.inventory.protocol import Inventory
from booter.journal.journal import TRY_SECONDS, Journal
from booter.model.addresses import Mac
from booter.model.machine import State
from booter.model.node import placeholder_mac
from booter.model.refusal import Reason, Trouble
from booter.model.site import Site
from booter.turns import in_batches
from booter.web.status.advice import SILENT_RELAY, Advice, advice_on
from booter.web.status.nodes import NO_RACK, Condition, Finding, NodeSummary
from booter.web.status.racks import RECENT_SECONDS, RackSummary, RelaySilence, silences_in
from booter.web.status.redaction import redact_message, redacted_timelines
from booter.web.views import known_document

MAX_PROBLEMS = 20
MAX_PLACES_APART = 3  # a cause in more places than this is one problem of the whole site
MAX_NAMED = 6  # of a problem's nodes, and of its racks

SILENT = "silent"


class Problem(Struct, frozen=True):
    kind: str  # refused, stalled or silent
    advice: Advice
    racks: Sequence[str]
    rack_count: int
    heard: float | None
    nodes: Sequence[NodeSummary] = ()
    node_count: int = 0
    fixes: Sequence[Fix] = ()


class _Case(Struct, frozen=True, gc=False):
    """One node's or one relay's share in a problem."""

    kind: str
    cause: str
    rack: str
    heard: float | None
    relay: str | None
    tile: NodeSummary | None = None
    trouble: Trouble | None = None  # A node's comes from its timeline.


async def find_problems(
    rows: Sequence[RackSummary], findings: Mapping[Mac, Finding], inventory: Inventory, journal: Journal
) -> tuple[list[Problem], int]:
    """Returns the problems that stop the most nodes, and how many there are in all."""
    now = journal.clock()
    by_cause: dict[str, dict[str, list[_Case]]] = defaultdict(lambda: defaultdict(list))

    def add(case: _Case) -> None:
        by_cause[case.cause][case.relay or "" if case.rack == NO_RACK else case.rack].append(case)

    async for tiles in in_batches([tile for row in rows for tile in row.troubled]):
        for tile in tiles:
            # A failed install lasts until the operator acts, however long ago the machine was heard.
            if tile.state is State.INSTALL_FAILED:
                add(_Case(Condition.STALLED, Cause.INSTALL_FAILED, tile.rack, tile.heard, None, tile))
            is_recent = now - (tile.heard or 0.0) < RECENT_SECONDS
            if tile.mac and tile.cause and tile.cause != Cause.INSTALL_FAILED and is_recent:
                relay = finding.relay if (finding := findings.get(tile.mac)) else None
                add(_Case(tile.condition, tile.cause, tile.rack, tile.heard, relay, tile))
    async for some in in_batches(rows):
        for row in some:
            for case in _relay_cases(row, inventory.site, journal):
                add(case)
    groups = [group for places in by_cause.values() for group in _merged(list(places.values()))]
    groups.sort(key=lambda group: (group[0].tile is None, -len(group), group[0].cause, group[0].rack))
    return [await _problem(group, inventory, journal) for group in groups[:MAX_PROBLEMS]], len(groups)


def _merged(groups: list[list[_Case]]) -> list[list[_Case]]:
    return groups if len(groups) <= MAX_PLACES_APART else [[case for group in groups for case in group]]


def _relay_cases(row: RackSummary, site: Site, journal: Journal) -> list[_Case]:
    now = journal.clock()
    cases = [_silence_case(silence, row, site) for silence in silences_in(row, now) if silence.is_suspect]
    for relay in row.relays:
        is_refused = (
            relay.reason not in (None, Reason.OTHER_SERVER) and now - (relay.heard or 0) < TRY_SECONDS
        )
        # No node shows the refusal when the other switch of a pair got its request through.
        if is_refused and relay.reason and all(tile.cause != relay.reason for tile in row.troubled):
            why, fix = journal.trouble_in(relay.message or "")
            trouble = Trouble(f"the latest request through {relay.address} was refused: {why}", fix)
            cases.append(
                _Case(Condition.REFUSED, relay.reason, row.rack, relay.heard, relay.address, trouble=trouble)
            )
    return cases


def _silence_case(silence: RelaySilence, row: RackSummary, site: Site) -> _Case:
    server = site.server
    relays = f"relays DHCP to {server.address}, and that UDP port {server.dhcp_port} is open on the way"
    if row.heard is None:
        cause: str = Cause.NEVER_HEARD
        trouble = Trouble(
            f"rack {row.rack} has declared nodes, but nothing has come from its relay",
            f"if they are powered on, check that its switch {relays}",
        )
    else:
        cause = SILENT_RELAY
        trouble = Trouble(
            f"another relay forwards the requests of rack {row.rack}, but {silence.address} does not",
            f"check that this switch {relays}",
        )
    return _Case(SILENT, cause, row.rack, silence.heard, silence.address, trouble=trouble)


def _failure_of(tile: NodeSummary, inventory: Inventory, journal: Journal) -> Trouble:
    """Words a failed install from the machine's record, since its timeline may be gone or tell of more."""
    mac, machines = tile.mac or placeholder_mac(tile.name or ""), inventory.machines
    machine, name = machines.get(mac), known_document(inventory, journal, mac).hostname or mac
    words = state_in_words(machine, NextBoot(None), name, machines.clock())
    return (
        words if words and machine.state is State.INSTALL_FAILED else Trouble("its state has changed since")
    )


async def _trouble_of(case: _Case, inventory: Inventory, journal: Journal) -> tuple[Trouble, list[Fix]]:
    """Returns what is wrong in one case, and any lines that the site file lacks."""
    if case.tile and case.cause == Cause.INSTALL_FAILED:
        return _failure_of(case.tile, inventory, journal), []
    if case.tile and (mac := case.tile.mac):
        steps = (await redacted_timelines(journal, [mac]))[mac]
        node = known_document(inventory, journal, mac)
        verdict, fixes = verdict_with_fixes(node, steps, inventory.site, inventory.machines, journal)
        if verdict.cause == case.cause:
            return Trouble(verdict.why + verdict.sequel, verdict.fix), fixes
        # The node has moved on, or its timeline cannot be read.
        progress = journal.progress(mac)
        if progress and progress.reason == case.cause and progress.message:
            return journal.trouble_in(redact_message(progress.message, case.cause)), []
    return case.trouble or Trouble("its timeline has the steps"), []


async def _problem(cases: list[_Case], inventory: Inventory, journal: Journal) -> Problem:
    await asyncio.sleep(0)
    first, tiles = cases[0], [case.tile for case in cases if case.tile]
    trouble, fixes = await _trouble_of(first, inventory, journal)
    racks = list(dict.fromkeys(case.rack for case in cases))
    return Problem(
        kind=first.kind,
        advice=advice_on(first.cause, *trouble),
        racks=racks[:MAX_NAMED],
        rack_count=len(racks),
        heard=max((case.heard for case in cases if case.heard), default=None),
        nodes=tiles[:MAX_NAMED],
        node_count=len(tiles),
        fixes=fixes,
    )
