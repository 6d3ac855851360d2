"""What is stored about NICs and machines, in memory and with its indexes."""

from collections.abc import Collection, Iterable

from booter.inventory.local.rows import Nic, Record, blank
from booter.model.addresses import Mac
from booter.model.awaited import Awaited
from booter.model.firmware_uuid import uuid_key
from booter.model.machine import Machine

_NO_MACHINE = Machine(Mac(""))


class MacIndex:
    """The MACs under each key, in the order in which they came.

    Most keys have one, which is kept bare: a dict for each would double a machine's memory.
    """

    def __init__(self) -> None:
        self._macs: dict[str, Mac | dict[Mac, None]] = {}

    def __getitem__(self, key: str) -> Collection[Mac]:
        found = self._macs.get(key, ())
        return (found,) if isinstance(found, str) else found

    def move(self, mac: Mac, old: str | None, new: str | None) -> None:
        """Takes a MAC from under one key and puts it under another. None stands for no key."""
        if old is not None:
            macs = self._macs[old]
            if isinstance(macs, dict) and len(macs) > 1:
                del macs[mac]
            else:
                del self._macs[old]
        if new is not None:
            macs = self._macs.setdefault(new, mac)
            if isinstance(macs, dict):
                macs[mac] = None
            elif macs != mac:
                self._macs[new] = {macs: None, mac: None}


class Records:
    def __init__(self) -> None:
        self.nics: dict[Mac, Nic] = {}
        self.machines: dict[Mac, Machine] = {}
        self.awaited: dict[str, Awaited] = {}
        self.guests_on = MacIndex()  # NICs by their host.
        self.named = MacIndex()  # Machines by their hostname, in lower case.
        self.with_uuid = MacIndex()  # Machines by `uuid_key`.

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
                self.guests_on.move(record.mac, old.host if old else None, record.host)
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
            self.named.move(new.mac, *names)
        if old.uuid != new.uuid:
            self.with_uuid.move(new.mac, *(machine.uuid and uuid_key(machine.uuid) for machine in (old, new)))
        if not new.is_blank:
            self.machines[new.mac] = new
