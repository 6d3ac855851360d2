"""What has been found in a file: its entries, its faulty lines, and what is left out."""

import re
from collections import defaultdict
from typing import NamedTuple

from booter.model.addresses import Ip, Mac, parse_mac
from booter.model.importing import MAX_ENTRIES, MAX_NAME_LENGTH, Conflict, Entry, at_lines
from booter.model.refusal import BooterError

IPV6 = "IPv6"
NOT_ETHERNET = "leases without an Ethernet MAC"
NO_ADDRESS = "hosts without an IPv4 address"
NO_MAC = "addresses that are reserved without a whole Ethernet MAC, and so may go to other nodes"

MAX_SHOWN = 60

_USUAL_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")
_SIX_GROUPS = re.compile(r"[0-9a-f]{1,2}([ :.-][0-9a-f]{1,2}){5}")
_SEPARATOR = re.compile(r"[ :.-]")


class Unreadable(BooterError):
    """The whole file cannot be read, as opposed to some of its lines."""


class Lease(NamedTuple):
    """A lease as the file spells it, not yet checked."""

    line: int
    mac: str
    ip: str
    hostname: str | None
    rank: float  # of a MAC's leases, the highest is its latest


class Reading:
    """Collects what a format's reader finds."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.faults: list[Conflict] = []
        self._left_out: defaultdict[str, list[int]] = defaultdict(list)
        self._remarks: list[str] = []

    @property
    def warnings(self) -> list[str]:
        return [*self._remarks, *(f"left out {what}: {at_lines(at)}" for what, at in self._left_out.items())]

    def remark(self, text: str) -> None:
        self._remarks.append(text)

    def not_followed(self, line: int, statement: str) -> None:
        """Warns of a statement that names another file, which is not read."""
        self.remark(f"line {line}: {shown(statement)} is not followed; import what it names as well")

    def leave_out(self, what: str, line: int) -> None:
        self._left_out[what].append(line)

    def fault(self, line: int, message: str) -> None:
        self.faults.append(Conflict(line, message))
        if len(self.faults) > MAX_ENTRIES:
            first = self.faults[0]
            raise Unreadable(f"over {MAX_ENTRIES} lines are faulty, from line {first.line}: {first.message}")

    def add_reservation(self, line: int, mac: str, ip: str, hostname: str | None) -> None:
        if entry := self._entry(line, mac, ip, hostname, is_lease=False):
            self._add(entry)

    def add_leases(self, leases: list[Lease]) -> None:
        """Adds each MAC's latest lease, unless it has a reservation."""
        seen = {entry.mac for entry in self.entries}
        for line, mac, ip, hostname, _ in sorted(leases, key=lambda lease: (-lease.rank, -lease.line)):
            if (entry := self._entry(line, mac, ip, hostname, is_lease=True)) is None:
                continue
            if entry.mac in seen:
                self.leave_out("leases whose MAC has a later one or a reservation", line)
            else:
                seen.add(entry.mac)
                self._add(entry)
        self.entries.sort(key=lambda entry: entry.line)

    def _add(self, entry: Entry) -> None:
        self.entries.append(entry)
        if len(self.entries) > MAX_ENTRIES:
            raise Unreadable(f"it has more than the limit of {MAX_ENTRIES} entries; import it in parts")

    def _entry(self, line: int, mac: str, ip: str, hostname: str | None, *, is_lease: bool) -> Entry | None:
        try:
            address = Ip.parse(ip)
        except ValueError as error:
            self.fault(line, f"{shown(ip)}: {error}")
            return None
        if not address.is_v4:
            self.leave_out(IPV6, line)
            return None
        try:
            return Entry(line, _mac(mac), str(address), (hostname or "")[:MAX_NAME_LENGTH] or None, is_lease)
        except ValueError as error:
            self.fault(line, f"{shown(mac)}: {error}")
            return None


def shown(text: str) -> str:
    """Quotes a value for a message, and cuts a long one short."""
    return repr(text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}...")


def _mac(text: str) -> Mac:
    """Parses a MAC. Only six groups may lack their leading zeros, or a date or a time would pass for one."""
    spelling = text.lower()
    if _USUAL_MAC.fullmatch(spelling):  # `parse_mac` would take most of a large file's time
        return Mac(spelling)
    return parse_mac(_SEPARATOR.sub(":" if _SIX_GROUPS.fullmatch(spelling) else "", spelling))
