"""Takes every event of the daemon. Call it from the main loop only."""

from collections import Counter
from collections.abc import Callable

from cachetools import LRUCache
from msgspec import Struct

from booter.journal.event import Event, Level, Stage
from booter.model.addresses import Mac
from booter.model.refusal import Reason

MAX_NODES = 200_000
MAX_STRANGERS = 10_000  # MACs never ACKed are kept apart, so that a flood of them evicts no node

_ORDER = {stage: index for index, stage in enumerate(Stage)}


class Progress(Struct, frozen=True, gc=False):
    stage: Stage
    rack: str | None
    reason: Reason | None
    message: str | None


class Journal:
    def __init__(self, write: Callable[[Event], None]) -> None:
        self._write = write
        self.events: Counter[str] = Counter()
        self.refusals: Counter[str] = Counter()
        self._nodes: LRUCache[Mac, Progress] = LRUCache(MAX_NODES)
        self._strangers: LRUCache[Mac, Progress] = LRUCache(MAX_STRANGERS)

    def record(self, event: Event) -> None:
        self.events[event.kind] += 1
        if event.reason:
            self.refusals[event.reason] += 1
        if event.mac and event.stage:
            self._advance(event.mac, event.stage, event)
        self._write(event)

    def warn(self, message: str) -> None:
        self.record(Event(kind="warning", level=Level.WARNING, message=message))

    def progress(self, mac: Mac) -> Progress | None:
        return self._nodes.get(mac) or self._strangers.get(mac)

    def strangers(self) -> list[Mac]:
        return list(self._strangers)

    def forget(self, mac: Mac) -> None:
        self._nodes.pop(mac, None)
        self._strangers.pop(mac, None)

    def _advance(self, mac: Mac, stage: Stage, event: Event) -> None:
        before = self.progress(mac)
        # The running OS asks for its lease too, and that is no step back.
        if before and _ORDER[stage] < _ORDER[before.stage] and not (event.starts_boot or event.reason):
            return
        now = Progress(stage, event.rack, event.reason, event.message)
        if _ORDER[stage] >= _ORDER[Stage.LEASED] or mac in self._nodes:
            self._strangers.pop(mac, None)
            self._nodes[mac] = now
        else:
            self._strangers[mac] = now
