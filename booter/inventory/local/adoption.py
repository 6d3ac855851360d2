"""Takes another server's leases and reservations over, all or none. docs/importing.md has the rules."""

from collections import Counter
from collections.abc import Callable, Sequence

from booter.inventory.local.adopted_leases import AdoptedLeases
from booter.inventory.local.adopted_names import AdoptedNames
from booter.inventory.local.holdings import Holdings
from booter.inventory.local.plans import Plan, carry_out
from booter.model.addresses import NO_NICS, Ip, Mac
from booter.model.importing import Conflict, Entry, Outcome
from booter.model.machine import Machine, Service
from booter.model.nic_tag import ADMIN
from booter.turns import in_turns


async def adopt(
    holdings: Callable[[], Holdings],
    entries: Sequence[Entry],
    now: float,
    *,
    dry_run: bool,
    skip_other_networks: bool,
) -> Outcome:
    """The plan is drafted in turns, and made again in one go only if its grounds change meanwhile."""
    draft = _Draft(holdings(), now, skip_other_networks)
    for step in (draft.take_addresses, draft.take_names):
        async for some in in_turns(entries):
            step(some)
    if dry_run or draft.conflicts:
        return draft.outcome()

    def plan(current: Holdings) -> Plan[Outcome | None]:
        nonlocal draft
        if not draft.still_holds(current):
            draft = _Draft(current, now, skip_other_networks)
            draft.take_addresses(entries)
            draft.take_names(entries)
        if draft.conflicts:
            return Plan(draft.outcome())
        if any(map(current.ledger.is_unsettled, draft.leases.macs)):  # one may be getting another address
            return Plan(None)
        return Plan(draft.outcome(), draft.leases.rows, draft.machines())

    while (outcome := await carry_out(holdings, Mac(NO_NICS[0]), plan)) is None:
        await holdings().ledger.settle(*draft.leases.macs)
    return outcome


class _Draft:
    def __init__(self, holdings: Holdings, now: float, skip_other_networks: bool) -> None:
        self.leases, self.names = AdoptedLeases(holdings, now), AdoptedNames(holdings, now)
        self.conflicts: list[Conflict] = []
        self._holdings = holdings
        self._skips_other_networks = skip_other_networks
        self._elsewhere: Counter[Entry] = Counter()
        self._servers: list[Mac] = []

    def take_addresses(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if problem := self._take_address(entry):
                self.conflicts.append(Conflict(entry.line, problem))

    def take_names(self, entries: Sequence[Entry]) -> None:
        """Once all addresses are taken, since only then is it known which names are unique."""
        for entry in entries:
            if entry.hostname and entry not in self._elsewhere and (problem := self.names.take(entry)):
                self.conflicts.append(Conflict(entry.line, problem))

    def still_holds(self, holdings: Holdings) -> bool:
        return holdings is self._holdings and self.leases.still_hold() and self.names.still_hold()

    def outcome(self) -> Outcome:
        warnings = self.names.warnings()
        conflicts = sorted(self.conflicts, key=lambda each: each.line)
        added, elsewhere = len(self.leases.rows), self._elsewhere.total()
        return Outcome(added, self.leases.present, self.names.count, elsewhere, conflicts, warnings)

    def _take_address(self, entry: Entry) -> str | None:
        try:
            ip = Ip.parse(entry.ip)
        except ValueError as error:
            return f"{entry.ip!r}: {error}"
        if (network := self._holdings.site.topology.network_at(ip)) is None:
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
        site, stored = self._holdings.site, self._holdings.ledger.machines
        machines = dict(self.names.machines)
        for mac in self._servers:
            primary = node.mac if (node := site.node_of(mac)) else mac
            machine = machines.get(primary) or stored.get(primary) or Machine(primary)
            if not machine.service:
                machines[primary] = machine.put_in_service(Service.IMPORTED)
        return [machine.with_id() for machine in machines.values()]
