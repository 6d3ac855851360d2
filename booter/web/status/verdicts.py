"""What `explain` makes of each node, kept until the node is heard again: timelines are read from disk."""

import asyncio
import heapq
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import Struct

from booter.explain.causes import Cause, Context
from booter.explain.judge import judge
from booter.explain.node import clash_in
from booter.explain.steps import tells
from booter.journal.event import Stage
from booter.journal.journal import TRY_SECONDS, Journal
from booter.journal.progress import Progress
from booter.journal.timelines import Step
from booter.model.addresses import Mac
from booter.model.site import Site
from booter.turns import in_turns
from booter.web.status.redaction import redacted_timelines

MAX_JUDGED = 2000  # in one round
MAX_ROUND_SECONDS = 1.0
TIMELINES_A_TURN = 20


class Finding(Struct, frozen=True, gc=False):
    as_of: float  # the node's latest event
    cause: str | None  # None unless it has stopped
    is_under_way: bool
    relay: str | None
    client_name: str | None

    @property
    def may_change_unheard(self) -> bool:
        """Whether silence may turn it into a stall, or a command may settle it."""
        return self.is_under_way or self.cause == Cause.PORT_CLASH


def seems_booted(progress: Progress) -> bool:
    return progress.stage in (Stage.INITRD, Stage.FILE) and not progress.message


def finding_in(steps: Sequence[Step], as_of: float, site: Site, journal: Journal) -> Finding:
    verdict = judge(steps, Context(site, journal.started), journal.clock())
    newest = [each.facts for each in reversed(steps)]
    is_downloading = next(filter(tells, newest), {}).get("event", "").endswith("-sending")
    cause = verdict.cause if verdict and not verdict.is_tentative else None
    if verdict and verdict.cause is None and clash_in(steps):
        cause = Cause.PORT_CLASH
    return Finding(
        as_of,
        cause=cause,
        is_under_way=bool(verdict and (verdict.is_tentative or (is_downloading and not verdict.cause))),
        relay=next((each["relay"] for each in newest if "relay" in each), None),
        client_name=next((each["client_name"] for each in newest if "client_name" in each), None),
    )


class Verdicts:
    def __init__(self, journal: Journal, site: Callable[[], Site]) -> None:
        self.findings: dict[Mac, Finding] = {}  # only of nodes in the journal, which bounds them
        self._journal = journal
        self._site = site

    async def catch_up(self, macs: Sequence[Mac]) -> None:
        """Judges the most urgent of those that are due, and forgets all but `macs`."""
        kept: dict[Mac, Finding] = {}
        urgent: list[tuple[int, float, Mac]] = []
        async for some in in_turns(macs):
            now = self._journal.clock()
            for mac in some:
                if (progress := self._journal.progress(mac)) is None:
                    continue
                if finding := self.findings.get(mac):
                    kept[mac] = finding
                if finding is None or finding.as_of != progress.at or finding.may_change_unheard:
                    keep = heapq.heappush if len(urgent) < MAX_JUDGED else heapq.heappushpop
                    keep(urgent, (*_urgency(progress, finding, now), mac))
        self.findings = kept
        due = [mac for *_, mac in sorted(urgent, reverse=True)]
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_ROUND_SECONDS):
                for at in range(0, len(due), TIMELINES_A_TURN):
                    await self._judge(due[at : at + TIMELINES_A_TURN])

    async def _judge(self, macs: Sequence[Mac]) -> None:
        journal = self._journal
        as_of = {mac: progress.at for mac in macs if (progress := journal.progress(mac))}
        timelines = await redacted_timelines(journal, as_of)
        for mac, at in as_of.items():
            self.findings[mac] = finding_in(timelines[mac], at, self._site(), journal)
        await asyncio.sleep(0)  # a journal without its file answers without yielding


def _urgency(progress: Progress, finding: Finding | None, now: float) -> tuple[int, float]:
    if seems_booted(progress):
        return 0, progress.at
    if finding is None:
        return 3 if now - progress.at < TRY_SECONDS else 1, progress.at
    return 2, -finding.as_of  # nodes that retry are due in every round, so they take turns
