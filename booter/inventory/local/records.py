"""What is stored about NICs and machines, in memory and with its indexes."""

from collections.abc import Iterable
from typing import TypeVar

from booter.inventory.local.rows import Nic, Record
from booter.model.addresses import Mac
from booter.model.machine import Machine

K = TypeVar("K")


class Records:
    def __init__(self) -> None:
        self.nics: dict[Mac, Nic] = {}
        self.machines: dict[Mac, Machine] = {}
        self.guests_on: dict[Mac, dict[Mac, None]] = {}  # by host
        self.named: dict[str, dict[Mac, None]] = {}  # machines by hostname, in lower case
        self.with_uuid: dict[str, dict[Mac, None]] = {}

    def stored_for(self, record: Record) -> Record | None:
        """The one of that kind and MAC."""
        return self.nics.get(record.mac) if isinstance(record, Nic) else self.machines.get(record.mac)

    def remember(self, records: Iterable[Record]) -> None:
        for record in records:
            if isinstance(record, Nic):
                old_nic = self.nics.pop(record.mac, None)
                _move(self.guests_on, record.mac, old_nic.host if old_nic else None, record.host)
                if not record.is_blank:
                    self.nics[record.mac] = record
            else:
                old = self.machines.pop(record.mac, None) or Machine(record.mac)
                _move(
                    self.named,
                    record.mac,
                    *(each.hostname and each.hostname.lower() for each in (old, record)),
                )
                _move(self.with_uuid, record.mac, old.uuid, record.uuid)
                if not record.is_blank:
                    self.machines[record.mac] = record


def _move(index: dict[K, dict[Mac, None]], mac: Mac, old: K | None, new: K | None) -> None:
    if old is not None:
        del index[old][mac]
        if not index[old]:
            del index[old]
    if new is not None:
        index.setdefault(new, {})[mac] = None
