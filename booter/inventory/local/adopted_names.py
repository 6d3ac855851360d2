"""The names that an import gives, and why an entry's cannot be given. No I/O."""

from booter.config.values import dns_name
from booter.inventory.local.holdings import Holdings
from booter.model.addresses import MAC_SPELLING, Mac
from booter.model.identity import NodeIdentity
from booter.model.importing import Entry, at_lines
from booter.model.machine import Machine
from booter.model.node import Node, is_vacancy


class AdoptedNames:
    def __init__(self, holdings: Holdings, now: float) -> None:
        self.machines: dict[Mac, Machine] = {}
        self.count = 0
        self._holdings, self._roll, self._stored = holdings, holdings.site.roll, holdings.ledger.machines
        self._now = now
        self._first: dict[str, Entry] = {}  # by name; a reservation comes before any lease
        self._shared: set[str] = set()
        self._by_mac: dict[Mac, Entry] = {}
        self._before: dict[Mac, Machine | None] = {}
        self._holders: dict[str, Node | None] = {}
        self._unfit: list[int] = []
        self._overruled: list[int] = []

    def expect(self, entry: Entry) -> None:
        """Every entry passes here before the first is taken."""
        if entry.hostname:
            first = self._first.setdefault(key := _key(entry), entry)
            if first.mac != entry.mac:
                self._shared.add(key)
            if first.is_lease and not entry.is_lease:
                self._first[key] = entry

    def take(self, entry: Entry) -> str | None:
        """Returns the conflict, if it has one. A client's own choice never has."""
        try:
            name = dns_name(entry.hostname)
        except ValueError as error:
            problem: str | None = f"the hostname {entry.hostname!r}: {error}"
        else:
            if not (problem := self._clash(entry, name)):
                self._give(entry, name)
        if problem and entry.is_lease:
            self._unfit.append(entry.line)
            return None
        return problem

    def still_hold(self) -> bool:
        stored, by_hostname = self._stored, self._roll.by_hostname
        return all(stored.get(mac) is each for mac, each in self._before.items()) and all(
            by_hostname.get(name) is node for name, node in self._holders.items()
        )

    def warnings(self) -> list[str]:
        return [
            f"{what}: {at_lines(lines)}"
            for what, lines in (
                ("not named, since the name that the client chose is invalid or not unique", self._unfit),
                ("not renamed, since booter has another name for the machine", self._overruled),
            )
            if lines
        ]

    def _clash(self, entry: Entry, name: str) -> str | None:
        key = name.lower()
        if entry.is_lease:
            # As NODE, a name that spells a MAC would hide the NIC that has it.
            if key in self._shared or key.partition(".")[0] == "localhost" or MAC_SPELLING.fullmatch(key):
                return f"{name} does not tell one machine from another"
        elif (first := self._first.get(key, entry)).mac != entry.mac and not self._is_one_node(first, entry):
            return (
                f"the hostname {name} is given twice: line {first.line} gives it to {first.mac}; change one"
            )
        elif _key(first := self._by_mac.setdefault(entry.mac, entry)) != key:
            return f"{entry.mac} is given two names: line {first.line} has {first.hostname}; keep one"
        holder = self._roll.by_hostname.get(key)
        if holder is None or holder is self._roll.node_of(entry.mac) or self._is_abandoned(holder):
            return None
        if is_vacancy(holder.mac):
            return (
                f"{name} is a node of the site file that has no machine yet; "
                f"if this is the one, run 'booter replace {name} {entry.mac}' first"
            )
        return f"the hostname {name} belongs to {holder.mac}; change one of the two"

    def _is_one_node(self, first: Entry, second: Entry) -> bool:
        node = self._roll.node_of(first.mac)
        return node is not None and node is self._roll.node_of(second.mac)

    def _is_abandoned(self, node: Node) -> bool:
        """Without an address it is not listed, so nobody could see what stands in the way."""
        return self._roll.is_only_imported(node) and not self._holdings.of_node(node.mac)

    def _give(self, entry: Entry, name: str) -> None:
        key, own = name.lower(), self._roll.node_of(entry.mac)
        holder = self._roll.by_hostname.get(key)
        if key in self._holders or (own and own is holder):
            return
        if own and (entry.is_lease or not self._roll.is_only_imported(own)):
            self._overruled.append(entry.line)
            return
        self._holders[key] = holder
        if holder and holder.mac not in self.machines:
            self._rename(holder.mac, None)
        self._rename(entry.mac, NodeIdentity(name, is_imported=True, at=self._now))
        self.count += 1

    def _rename(self, mac: Mac, identity: NodeIdentity | None) -> None:
        before = self._before[mac] = self._stored.get(mac)
        self.machines[mac] = before.renamed(identity) if before else Machine(mac, identity)


def _key(entry: Entry) -> str:
    return (entry.hostname or "").strip().removesuffix(".").lower()
