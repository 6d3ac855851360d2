"""The head nodes on record, as this one last heard of them, and what the operator should know."""

import math
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import Struct

from booter.journal.event import Event, EventKind, Level
from booter.journal.journal import Journal
from booter.meters import SharedDatabase
from booter.model.addresses import Ip
from booter.model.refusal import Reason, Refusal
from booter.model.site import Site
from booter.model.text import ago, choices
from booter.store.errors import InventoryUnavailable
from booter.store.postgres.connection import Connection

BEAT_SECONDS = 1.0
SILENT_SECONDS = 5.0

HEADS = """(SELECT coalesce(json_agg(h ORDER BY address::inet), '[]')::text FROM (
    SELECT address, run, release, site::json, confirmed, saved_at, has_stopped, has_loss,
    extract(epoch FROM now() - heard) AS silence FROM booter_heads) h)"""
# The lock puts a new head either before a commit, which then sees it, or after, and then it sees the commit.
_BEAT = """WITH latest AS (SELECT version FROM booter_state FOR UPDATE),
    pruned AS (DELETE FROM booter_changes WHERE version IN (
        SELECT version FROM booter_changes WHERE at < now() - interval '1 min' FOR UPDATE SKIP LOCKED))
    INSERT INTO booter_heads AS h (address, run, release, site, confirmed, saved_at, has_stopped,
        has_witness, has_loss)
    SELECT %(address)s, %(run)s, %(release)s, %(site)s, coalesce(%(confirmed)s::bigint, version),
        %(saved_at)s, %(has_stopped)s, true, %(has_loss)s FROM latest
    ON CONFLICT (address) DO UPDATE SET run = excluded.run, release = excluded.release, site = excluded.site,
        confirmed = coalesce(%(confirmed)s::bigint, h.confirmed), saved_at = excluded.saved_at,
        has_stopped = excluded.has_stopped, has_witness = true, has_loss = excluded.has_loss, heard = now()"""


class Head(Struct, frozen=True):
    """One row of the table of head nodes."""

    address: str
    run: str
    release: str
    site: dict[str, str]
    confirmed: int  # It knows of every commit up to this one, even after a crash.
    saved_at: float
    has_stopped: bool
    has_loss: bool
    silence: float

    @property
    def state(self) -> str:
        if self.has_stopped:
            return "stopped"
        return "silent" if self.silence > SILENT_SECONDS else "up"


class HeadNodes:
    """Sends this head's heartbeat, and keeps track of the other heads."""

    def __init__(
        self, site: Site, url: str, journal: Journal, losses: Callable[[], list[str]], *, is_head: bool
    ) -> None:
        """`is_head` is false for a command that works while no daemon runs. That leaves no trace here."""
        self.failure: str | None = None
        self._url, self._record = url, journal.record
        self._losses = losses
        self._address, self._is_head = str(site.server.address), is_head
        self._run, self._release = secrets.token_hex(8), version("booter")
        self._site: Mapping[str, str] = site.fingerprints
        self._others: dict[Ip, Head] = {}
        self._heard = journal.meters.caches["database"]
        journal.meters.shared_database = self._gauges
        self._next_beat = 0.0
        self._clash_at = -math.inf
        self._told: set[tuple[str, ...]] = set()

    @property
    def peers(self) -> Mapping[Ip, Head]:
        return self._others

    @property
    def confirmed(self) -> float:
        """The latest commit that every other head knows of."""
        return min((head.confirmed for head in self._others.values()), default=math.inf)

    @property
    def peers_synced_until(self) -> float:
        """The time up to which every other head has saved its renewals.

        A head with other [leases] counts as never, since it does not know which leases this one may reclaim.
        """
        others = self._others.values()
        return min(
            (0 if "leases" in self._differences(head) else head.saved_at for head in others), default=math.inf
        )

    @property
    def all_agree(self) -> bool:
        return not any(map(self._differences, self._others.values()))

    @property
    def is_beat_due(self) -> bool:
        return time.monotonic() >= self._next_beat

    def beat_soon(self) -> None:
        self._next_beat = 0.0

    def announce(self, site: Site) -> None:
        self._site = site.fingerprints
        self.beat_soon()

    async def beat(
        self, connection: Connection, confirmed: int | None, saved_at: float, *, is_last: bool = False
    ) -> None:
        """Writes this head's row, which tells the others that it is up and how far it has read."""
        self._next_beat = time.monotonic() + BEAT_SECONDS
        if self._is_head:
            who = {"address": self._address, "run": self._run, "release": self._release}
            state = {"confirmed": confirmed, "saved_at": saved_at, "has_stopped": is_last}
            state["has_loss"] = bool(self._losses())
            await connection.run(_BEAT, who | state | {"site": msgspec.json.encode(self._site).decode()})

    def update(self, heads: Sequence[Head]) -> None:
        """Takes in the table of heads as it was just read, and logs what has changed."""
        before = self._others
        self._heard.confirm()
        own = [head for head in heads if self._is_head and head.address == self._address]
        self._others = {Ip.parse(head.address): head for head in heads if head not in own}
        if own and own[0].run != self._run:
            self._clash_at = time.monotonic()
        if self.failure:
            self.failure = None
            self._record(Event(EventKind.DATABASE_BACK))
        for ip, head in self._others.items():
            if head.state == "up" and (ip not in before or before[ip].state != "up"):
                self._record(Event(EventKind.HEAD_UP, details={"address": ip, "version": head.release}))
        troubles = self._troubles()
        if self._is_head:
            for key in troubles.keys() - self._told:
                self._record(Event(EventKind.WARNING, level=Level.WARNING, message=troubles[key]))
        self._told = set(troubles)

    def lose(self, error: InventoryUnavailable) -> None:
        """Notes that this head is cut off from the database."""
        if self.failure is None:
            self._record(Event(EventKind.DATABASE_LOST, level=Level.ERROR, message=str(error)))
        self.failure = str(error)

    def notices(self) -> list[str]:
        if self.failure:
            return [f"new nodes get no address, and nothing can be changed: {self.failure}"]
        return list(self._troubles().values())

    def documents(self) -> list[dict[str, Any]]:
        age = self._heard.age_seconds
        own = {"address": self._address, "is_this_one": True, "version": self._release, "site_differs_in": []}
        documents = [own | {"state": "cut-off" if self.failure else "up", "seconds_ago": round(age, 1)}]
        for head in self._others.values():
            documents.append(
                {
                    "address": head.address,
                    "is_this_one": False,
                    "version": head.release,
                    "site_differs_in": self._differences(head),
                    "state": "unknown" if self.failure else head.state,
                    "seconds_ago": round(head.silence + age, 1),
                }
            )
        return documents

    async def forget(self, ip: Ip) -> Refusal | None:
        if (head := self._others.get(ip)) is None:
            others = choices(map(str, self._others))
            return Refusal(Reason.UNKNOWN_HOST, f"{ip} is no other head node; those are: {others}")
        if head.state == "up":
            return Refusal(Reason.NOT_RELEASABLE, f"the head node {ip} is up", "stop it first")
        connection = Connection(self._url)
        try:
            await connection.connect()
            await connection.run(
                "DELETE FROM booter_heads WHERE address = %(address)s", {"address": head.address}
            )
        finally:
            await connection.close()
        return None

    def _gauges(self) -> SharedDatabase:
        up = [head for head in self._others.values() if head.state == "up"]
        differing = sum(bool(self._differences(head)) for head in up)
        return SharedDatabase(self.failure is None, len(up), len(self._others) - len(up), differing)

    def _differences(self, head: Head) -> list[str]:
        return sorted({section for section, _ in self._site.items() ^ head.site.items()})

    def _troubles(self) -> dict[tuple[str, ...], str]:
        troubles: dict[tuple[str, ...], str] = {}
        if time.monotonic() - self._clash_at < SILENT_SECONDS:
            troubles[("same-address",)] = (
                f"another head node has server.address {self._address} too; give each its own address"
            )
        for head in self._others.values():
            if head.has_loss:
                troubles[head.address, "loss"] = (
                    f"the head node {head.address} has found that the database lost state, and has put back "
                    "what it knew; run 'booter heads' there for the command that mends it"
                )
            if head.state != "up":
                troubles[head.address, head.state] = (
                    f"the head node {head.address} is {head.state}, and was last heard {ago(head.silence)}; "
                    "addresses freed since then are not given out again until it is back. If it is gone "
                    f"for good, run 'booter heads --forget {head.address}'"
                )
            elif sections := self._differences(head):
                troubles[head.address, *sections] = (
                    f"the site file of the head node {head.address} differs from this one's in "
                    f"{', '.join(sections)}; make them the same but for [server], and reload"
                )
        return troubles
