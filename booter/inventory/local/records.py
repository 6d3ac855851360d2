"""What is stored about NICs and machines, in memory and with its indexes."""

from collections.abc import Iterable
from typing import TypeVar

from booter.inventory.local.rows import Nic, Record, blank
from booter.model.addresses import Mac
from booter.model.awaited import Awaited
from booter.model.firmware_uuid import uuid_key
from booter.model.machine import Machine

K = TypeVar("K")

_NO_MACHINE = Machine(Mac(""))


class Records:
    def __init__(self) -> None:
        self.nics: dict[Mac, Nic] = {}
        self.machines: dict[Mac, Machine] = {}
        self.awaited: dict[str, Awaited] = {}
        self.guests_on: dict[Mac, dict[Mac, None]] = {}  # by host
        self.named: dict[str, dict[Mac, None]] = {}  # machines by hostname, in lower case
        self.with_uuid: dict[str, dict[Mac, None]] = {}  # by `uuid_key`

    def all_records(self) -> list[Record]:
        return [*self.nics.values(), *self.machines.values(), *self.awaited.values()]

    def stored_for(self, record: Record) -> Record | None:
        """Returns the stored record of the same kind and key."""
        if isinstance(record, Machine):
            return self.machines.get(record.mac)
        return self.nics.get(record.mac) if isinstance(record, Nic) else self.awaited.get(record.key)

    def differs(self, record: Record) -> bool:
        """Whether storing this would change anything."""
        return record != (self.stored_for(record) or blank(record))

    def remember(self, records: Iterable[Record]) -> None:
        for record in records:
            if isinstance(record, Machine):
                self._remember_machine(record)
            elif isinstance(record, Nic):
                old = self.nics.pop(record.mac, None)
                _move(self.guests_on, record.mac, old.host if old else None, record.host)
                if not record.is_blank:
                    self.nics[record.mac] = record
            elif record.is_blank:
                self.awaited.pop(record.key, None)
            else:
                self.awaited[record.key] = record

    def _remember_machine(self, new: Machine) -> None:
        old = self.machines.pop(new.mac, None) or _NO_MACHINE
        if old.hostname != new.hostname:
            names = (machine.hostname and machine.hostname.lower() for machine in (old, new))
            _move(self.named, new.mac, *names)
        if old.uuid != new.uuid:
            _move(
                self.with_uuid, new.mac, *(machine.uuid and uuid_key(machine.uuid) for machine in (old, new))
            )
        if not new.is_blank:
            self.machines[new.mac] = new


def _move(index: dict[K, dict[Mac, None]], mac: Mac, old: K | None, new: K | None) -> None:
    if old is not None:
        del index[old][mac]
        if not index[old]:
            del index[old]
    if new is not None:
        index.setdefault(new, {})[mac] = None
