"""Takes another server's leases and reservations over, all or none. docs/importing.md has the rules."""

from collections import Counter
from collections.abc import Callable, Sequence

from booter.config.values import dns_name
from booter.inventory.assignments import Assignments
from booter.inventory.plans import Plan, carry_out
from booter.inventory.pool import DECLINE_SECONDS
from booter.model.addresses import MAC_SPELLING, NO_NICS, Ip, Mac
from booter.model.identity import NodeIdentity
from booter.model.importing import Conflict, Entry, Outcome, at_lines
from booter.model.lease import ClientLink, held_back
from booter.model.machine import Machine, ServiceReason
from booter.model.network import Network
from booter.model.nic_tag import ADMIN
from booter.model.node import Node, is_placeholder
from booter.store.records import OWNED, AddressKind, AddressRecord
from booter.turns import in_batches


class ImportedLeases:
    def __init__(self, assignments: Assignments, now: float) -> None:
        self.rows: list[AddressRecord] = []
        self.present = 0
        self.macs: dict[Mac, int] = {}  # Each NIC that gets a row, with how many it had.
        self._assignments, self._site, self._ledger = assignments, assignments.site, assignments.ledger
        self._nodes = assignments.nodes
        self._now = now
        self._replaced: list[AddressRecord | None] = []  # What each of `rows` replaces.
        self._by_ip: dict[Ip, Entry] = {}
        self._by_purpose: dict[str, dict[Mac, Entry]] = {}
        self._labels: dict[str, tuple[str, str]] = {}  # A network's rows share these texts.

    def take(self, entry: Entry, ip: Ip, network: Network) -> str | None:
        """Adds an entry's address to the import. Returns the conflict that prevents that, if there is one."""
        if entry.mac in NO_NICS or is_placeholder(entry.mac):
            return f"no NIC has the address {entry.mac}"
        mac, row = self._nodes.primary_mac(entry.mac), self._ledger.rows.get(ip)
        if problem := self._repeated(entry, mac, ip, network.tag.purpose):
            return problem
        pinned = self._nodes.pins.get(ip)
        if row.mac == mac if row and row.kind in OWNED else pinned and pinned.mac == mac:
            self.present += 1
            return None
        held = self._ledger.rows_of(mac)
        if problem := self._taken(ip, row) or self._unfit(ip, network) or self._has_other(mac, held, network):
            return problem
        if network.name not in self._labels:
            self._labels[network.name] = str(network.subnet), str(network.tag)
        expires = self._now + self._site.leases.seconds  # It counts as ACKed.
        self.rows.append(
            AddressRecord(ip, AddressKind.LEASE, mac, *self._labels[network.name], self._now, expires)
        )
        self._replaced.append(row)
        self.macs.setdefault(mac, len(held))
        return None

    def still_hold(self) -> bool:
        """Whether nothing has happened since to the addresses to be added, or to their MACs."""
        ledger = self._ledger
        return [ledger.rows.get(row.ip) for row in self.rows] == self._replaced and all(
            len(ledger.rows_of(mac)) == count for mac, count in self.macs.items()
        )

    def _repeated(self, entry: Entry, mac: Mac, ip: Ip, purpose: str) -> str | None:
        if (first := self._by_ip.setdefault(ip, entry)) is not entry:
            return f"{ip} is given twice: line {first.line} gives it to {first.mac}; keep one"
        if (first := self._by_purpose.setdefault(purpose, {}).setdefault(mac, entry)) is not entry:
            return f"{mac} is given two {purpose} addresses: line {first.line} has {first.ip}; keep one"
        return None

    def _taken(self, ip: Ip, row: AddressRecord | None) -> str | None:
        if ip in self._site.reserved:
            return f"{ip} is {self._site.reserved[ip]}; correct the entry or the site file"
        if node := self._nodes.pins.get(ip):
            if is_placeholder(node.mac):
                return (
                    f"{ip} is pinned to {node.hostname}, which has no machine yet; "
                    f"if this is the one, run 'booter replace {node.hostname} MAC' first"
                )
            return f"{ip} is pinned to {node.hostname} ({node.mac}); correct the entry or the site file"
        if row is None:
            return None
        if row.kind in OWNED:
            return f"{ip} is held by {row.mac}; to free it, run 'booter release {row.mac} --address {ip}'"
        if row.kind is AddressKind.INFRASTRUCTURE:
            return f"{ip} has been seen in use by a relay or a head node; remove the entry"
        if ip in self._ledger.quarantined:
            return f"{ip} was freed, but a head node has yet to hear of that; see 'booter heads'"
        if row.kind is AddressKind.DECLINED and self._now < row.at + DECLINE_SECONDS:
            return f"{ip} is set aside for an hour, since a node found it in use; try again after that"
        return None

    def _unfit(self, ip: Ip, network: Network) -> str | None:
        if not (network.dhcp and ip.is_v4):
            return f"{ip} is in {network}, which gives no leases; set its dhcp = true, or remove the entry"
        pool = self._assignments.pools.at(ip)
        if pool is None or pool.tags or ip not in pool.leasable:
            return (
                f"{ip} is outside the ranges that {network} leases from; "
                "widen them, or declare a node with this mac and ip in the site file"
            )
        return None

    def _has_other(self, mac: Mac, held: list[AddressRecord], network: Network) -> str | None:
        for row in held:
            if row.kind in OWNED and self._assignments.tag_of(row).purpose == network.tag.purpose:
                if row.kind is AddressKind.PIN:
                    return f"{mac} is pinned to {row.ip}; correct the entry or the site file"
                return (
                    f"{mac} already has {row.ip}; to free it, run 'booter release {mac} --address {row.ip}'"
                )
        if not held:
            return None
        topology = self._site.topology
        place = ClientLink((network,), topology.rack_of(network), "import")
        refusal = held_back([self._assignments.assignment(mac, row) for row in held], place, topology)
        return f"{mac}: {refusal.message}" if refusal else None


class ImportedNames:
    def __init__(self, assignments: Assignments, now: float) -> None:
        self.machines: dict[Mac, Machine] = {}
        self.count = 0
        self._assignments, self._nodes, self._stored = (
            assignments,
            assignments.nodes,
            assignments.ledger.machines,
        )
        self._now = now
        self._first: dict[str, Entry] = {}  # A name's reservation counts before its leases.
        self._shared: set[str] = set()
        self._by_mac: dict[Mac, Entry] = {}
        self._before: dict[Mac, Machine | None] = {}
        self._holders: dict[str, Node | None] = {}
        self._unfit: list[int] = []
        self._overruled: list[int] = []

    def expect(self, entry: Entry) -> None:
        """Notes an entry's name. Every entry must pass here before the first is taken."""
        if entry.hostname:
            first = self._first.setdefault(key := _key(entry), entry)
            if first.mac != entry.mac:
                self._shared.add(key)
            if first.is_lease and not entry.is_lease:
                self._first[key] = entry

    def take(self, entry: Entry) -> str | None:
        """Adds an entry's name to the import, or returns its conflict.

        A name that the client chose itself never causes a conflict.
        """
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
        stored, by_hostname = self._stored, self._nodes.by_hostname
        return all(stored.get(mac) is machine for mac, machine in self._before.items()) and all(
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
        holder = self._nodes.by_hostname.get(key)
        if holder is None or holder is self._nodes.node_of(entry.mac) or self._is_abandoned(holder):
            return None
        if is_placeholder(holder.mac):
            return (
                f"{name} is a node of the site file that has no machine yet; "
                f"if this is the one, run 'booter replace {name} {entry.mac}' first"
            )
        return f"the hostname {name} belongs to {holder.mac}; change one of the two"

    def _is_one_node(self, first: Entry, second: Entry) -> bool:
        node = self._nodes.node_of(first.mac)
        return node is not None and node is self._nodes.node_of(second.mac)

    def _is_abandoned(self, node: Node) -> bool:
        """Whether an imported node has no address. Such a node is not listed, so it must not block."""
        return self._nodes.is_only_imported(node) and not self._assignments.of_node(node.mac)

    def _give(self, entry: Entry, name: str) -> None:
        key, own = name.lower(), self._nodes.node_of(entry.mac)
        holder = self._nodes.by_hostname.get(key)
        if key in self._holders or (own and own is holder):
            return
        if own and (entry.is_lease or not self._nodes.is_only_imported(own)):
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


async def import_leases(
    assignments: Callable[[], Assignments],
    entries: Sequence[Entry],
    now: float,
    *,
    dry_run: bool,
    skip_other_networks: bool,
) -> Outcome:
    """Stores an import. It is planned in batches, and again at once only if its grounds change."""
    draft = _Draft(assignments(), now, skip_other_networks)
    for step in (draft.take_addresses, draft.take_names):
        async for some in in_batches(entries):
            step(some)
    if dry_run or draft.conflicts:
        return draft.outcome()

    def plan(current: Assignments) -> Plan[Outcome | None]:
        nonlocal draft
        if not draft.still_holds(current):
            draft = _Draft(current, now, skip_other_networks)
            draft.take_addresses(entries)
            draft.take_names(entries)
        if draft.conflicts:
            return Plan(draft.outcome())
        if any(map(current.ledger.is_pending, draft.leases.macs)):  # One may be getting another address.
            return Plan(None)
        return Plan(draft.outcome(), draft.leases.rows, draft.machines())

    while (outcome := await carry_out(assignments, Mac(NO_NICS[0]), plan)) is None:
        await assignments().ledger.wait_for_writes(*draft.leases.macs)
    return outcome


class _Draft:
    def __init__(self, assignments: Assignments, now: float, skip_other_networks: bool) -> None:
        self.leases, self.names = ImportedLeases(assignments, now), ImportedNames(assignments, now)
        self.conflicts: list[Conflict] = []
        self._assignments = assignments
        self._skips_other_networks = skip_other_networks
        self._elsewhere: Counter[Entry] = Counter()
        self._servers: list[Mac] = []

    def take_addresses(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if problem := self._take_address(entry):
                self.conflicts.append(Conflict(entry.line, problem))

    def take_names(self, entries: Sequence[Entry]) -> None:
        """Takes the names. That comes after the addresses, which show which names are unique."""
        for entry in entries:
            if entry.hostname and entry not in self._elsewhere and (problem := self.names.take(entry)):
                self.conflicts.append(Conflict(entry.line, problem))

    def still_holds(self, assignments: Assignments) -> bool:
        return assignments is self._assignments and self.leases.still_hold() and self.names.still_hold()

    def outcome(self) -> Outcome:
        warnings = self.names.warnings()
        conflicts = sorted(self.conflicts, key=lambda conflict: conflict.line)
        added, elsewhere = len(self.leases.rows), self._elsewhere.total()
        return Outcome(added, self.leases.present, self.names.count, elsewhere, conflicts, warnings)

    def _take_address(self, entry: Entry) -> str | None:
        try:
            ip = Ip.parse(entry.ip)
        except ValueError as error:
            return f"{entry.ip!r}: {error}"
        if (network := self._assignments.site.topology.network_at(ip)) is None:
            if self._skips_other_networks:
                self._elsewhere[entry] += 1
                return None
            return f"{ip} is in no network of the site; add its network, or give --skip-other-networks"
        self.names.expect(entry)
        if problem := self.leases.take(entry, ip, network):
            return problem
        if network.tag.purpose == ADMIN:
            self._servers.append(entry.mac)
        return None

    def machines(self) -> list[Machine]:
        """Returns the records to store: each imported server is in service, whatever it was taken for."""
        nodes, stored = self._assignments.nodes, self._assignments.ledger.machines
        machines = dict(self.names.machines)
        for mac in self._servers:
            primary = node.mac if (node := nodes.node_of(mac)) else mac
            machine = machines.get(primary) or stored.get(primary) or Machine(primary)
            if not machine.service:
                machines[primary] = machine.put_in_service(ServiceReason.IMPORTED)
        return [machine.with_id() for machine in machines.values()]
