"""Hands a node, with its addresses and its state, from one machine to another, and retires machines."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from booter.inventory.assignments import Holdings
from booter.inventory.importing import adopt
from booter.inventory.machines import StoredMachines
from booter.inventory.ping_check import PingCheck
from booter.inventory.plans import Plan, carry_out
from booter.inventory.replacement import MAX_SIBLING_NICS, ReplacementPlan
from booter.inventory.restored import RestoredAddresses
from booter.model.addresses import NO_NICS, Ip, Mac
from booter.model.awaited import Awaited, node_key
from booter.model.firmware_uuid import is_same_uuid
from booter.model.identity import IdentityChange, NodeIdentity, Replacement
from booter.model.importing import Entry, Outcome
from booter.model.lease import Assignment
from booter.model.machine import Machine, Service
from booter.model.node import is_vacancy
from booter.model.refusal import Reason, Refusal
from booter.store.errors import Overtaken
from booter.store.records import OWNED, Kind, Nic, Record, Row


class LocalIdentities:
    def __init__(
        self,
        holdings: Callable[[], Holdings],
        machines: StoredMachines,
        settle: Callable[[Mac], Awaitable[None]],
        pings: PingCheck,
    ) -> None:
        """`settle` gives a node the pin and the declared addresses that it lacks."""
        self._holdings = holdings
        self._machines = machines
        self._settle = settle
        self._pings = pings
        self.check_restored = RestoredAddresses(holdings, machines, pings).check
        self._importing = asyncio.Lock()  # The ledger would not keep two imports from giving one name.

    def preview(self, mac: Mac, change: IdentityChange) -> tuple[Sequence[Assignment], Machine]:
        plan = self.plan(mac, change)
        return plan.assignments(), plan.machine

    async def is_still_there(self, mac: Mac) -> bool:
        row = self._holdings().boot_row(mac)
        return row is not None and await self._pings.answers(row.ip)

    def plan(self, mac: Mac, change: IdentityChange) -> ReplacementPlan:
        """Plans for a NIC to become a node. Raises Overtaken if the grounds for that have changed."""
        holdings, identity = self._holdings(), change.identity
        site, plan = holdings.site, ReplacementPlan(holdings, self._machines, mac)
        if identity is None:
            plan.succeed(None, None)
            return plan
        node = site.by_hostname.get(identity.hostname.lower())
        if (node.mac if node else None) != change.holder:
            raise Overtaken(f"another machine has just become {identity.hostname}")
        identity = replace(identity, at=self._machines.clock())
        held_by = site.roll.seat_of(node.mac) if node else None
        if node is None or held_by is None:
            plan.succeed(change.holder, identity)
        elif held_by.is_imported and node.mac == mac:  # Its port bears the imported name out.
            plan.rename(mac, identity)
        elif site.roll.is_only_imported(node) and holdings.boot_row(mac) and not change.is_return:
            # This is no replacement but a known machine, so the imported one keeps its address.
            plan.rename(node.mac, None)
            plan.succeed(None, identity)
        elif not is_same_uuid(identity.uuid, held_by.uuid):
            plan.succeed(node.mac, identity)
            if change.bars_holder:
                plan.bar(node.mac)
            else:
                plan.remember_loser(node.mac, held_by)
        elif identity.port != held_by.port:
            plan.join(node.mac, replace(held_by, sibling_nics=node.twins))
        else:  # It is a new card; or the other NIC, if both switches call their ports the same.
            siblings = (*(nic for nic in node.twins if nic != mac), node.mac)[-MAX_SIBLING_NICS:]
            machine = self._machines.get(node.mac)
            plan.succeed(node.mac, replace(identity, sibling_nics=siblings))
            card = plan.machine
            plan.put(replace(machine.as_protected_as(card), mac=mac, identity=card.identity))
            for sibling in siblings:
                plan.put(Machine(sibling))
        if plan.replacement and change.is_return:
            plan.replacement = replace(plan.replacement, is_return=True)
        return plan

    async def replace(self, old: Mac, new: Mac) -> Replacement | Refusal:
        def plan(holdings: Holdings) -> Plan[Replacement | Refusal]:
            if refusal := self._objection(holdings, old, new):
                return Plan(refusal)
            change = ReplacementPlan(holdings, self._machines, new)
            change.succeed(old, self._identity_after(holdings, old, new))
            assert change.replacement
            return Plan(change.replacement, change.rows, change.records)

        if isinstance(result := await carry_out(self._holdings, old, plan), Replacement):
            await self._settle(new)
        return result

    async def forget(self, choose: Callable[[], Sequence[Machine]]) -> list[Ip]:
        def plan(holdings: Holdings) -> Plan[list[Ip]]:
            rows, records = list[Row](), dict[str, Record]()
            nics = dict[Mac, Nic]()
            for machine in choose():
                for mac in self._nics_of(machine, holdings):
                    rows += self._rows_without(mac, holdings)
                    records[mac], nics[mac] = Machine(mac), Nic(mac)
                if node := holdings.site.node_of(machine.mac):
                    records[node_key(node.hostname)] = Awaited(node_key(node.hostname))
                    for former in self._machines.formerly(node):
                        records.setdefault(former.mac, replace(former, hostname=None))
            freed = [row.ip for row in rows if row.kind is Kind.FREED]
            return Plan(
                freed, list({row.ip: row for row in rows}.values()), [*records.values(), *nics.values()]
            )

        freed = await carry_out(self._holdings, Mac(NO_NICS[0]), plan)
        await self._holdings().ledger.until_reusable(freed)
        return freed

    async def adopt(self, entries: Sequence[Entry], *, dry_run: bool, skip_other_networks: bool) -> Outcome:
        async with self._importing:
            now = self._machines.clock()
            return await adopt(
                self._holdings, entries, now, dry_run=dry_run, skip_other_networks=skip_other_networks
            )

    def released(self, mac: Mac) -> list[Record]:
        """Returns what to store when all of a NIC's addresses are released. An imported name goes too."""
        site, machine = self._holdings().site, self._machines.stored(mac)
        if (node := site.node_of(mac)) and site.roll.is_only_imported(node):
            return [machine.renamed(None).with_id()]
        return [machine.with_id()] if machine.service else []

    def _nics_of(self, machine: Machine, holdings: Holdings) -> list[Mac]:
        return list(dict.fromkeys([*machine.nics, *holdings.site.macs_of(machine.mac)]))

    def _rows_without(self, mac: Mac, holdings: Holdings) -> list[Row]:
        """Returns a NIC's rows as they are once it is forgotten. A pin stays its node's, as yet unused."""
        plan, rows = ReplacementPlan(holdings, self._machines, mac), list[Row]()
        for row in holdings.ledger.rows_of(mac):
            is_own_pin = row.kind is Kind.PIN and row.ip in holdings.site.pins and mac in holdings.site.nodes
            if is_own_pin:
                rows.append(replace(row, expires=0.0))
            elif row.kind in OWNED:
                rows.append(plan.given_up(row))
        return rows

    def _identity_after(self, holdings: Holdings, old: Mac, new: Mac) -> NodeIdentity | None:
        roll, now = holdings.site.roll, self._machines.clock()
        if (node := roll.node_of(old)) is None:
            return roll.seat_of(new)
        declared_mac = None if is_vacancy(old) else old
        identity = roll.seat_of(old) or NodeIdentity(node.hostname, declared_mac=declared_mac)
        return None if identity.declared_mac == new else replace(identity, uuid=None, sibling_nics=(), at=now)

    def _objection(self, holdings: Holdings, old: Mac, new: Mac) -> Refusal | None:
        site, ledger = holdings.site, holdings.ledger
        node, other = site.node_of(old), site.node_of(new)
        if not (node or holdings.of_node(old) or old in ledger.nics or old in ledger.machines):
            return Refusal(Reason.UNKNOWN_NODE, f"{old} has nothing to hand over; see 'booter nodes'")
        if node and old in node.twins:
            return Refusal(Reason.UNKNOWN_NODE, f"{old} only shares what {node.mac} has; replace that one")
        if node and other and (site.roll.is_declared(new) or new in site.nodes):
            return Refusal(
                Reason.ADDRESS_TAKEN, f"{new} is a NIC of {other.hostname}; take it out of that first"
            )
        for mac, its_node in ((old, node), (new, other)):
            if self._machines.get(mac).is_locked:
                name = its_node.hostname if its_node else mac
                return Refusal(Reason.LOCKED, f"{name} is locked; run 'booter unlock {name}' first")
        if self._is_another_server(holdings, old, new):
            name = other.hostname if other else new
            return Refusal(
                Reason.IN_SERVICE,
                f"{new} is {name if other else 'another machine'}, which is in use and would lose its "
                f"address; check the MAC, or if it is to be this node now, run 'booter forget {name}' first",
            )
        return None

    def _is_another_server(self, holdings: Holdings, old: Mac, new: Mac) -> bool:
        """Whether `new` is a running machine in its own right, rather than the part that was just fitted."""
        site, machine = holdings.site, self._machines.get(new)
        node, other = site.node_of(old), site.node_of(new)
        if machine.id and machine.id == self._machines.get(old).id:
            return False
        if other:
            is_another_name = other.hostname != (node.hostname if node else self._machines.get(old).hostname)
            is_heir_in_site_file = node is None and site.roll.is_declared(new)
            return is_another_name and not is_heir_in_site_file and holdings.boot_row(new) is not None
        # A new mainboard above the old disks has booted from them, and taken a lease of its own.
        may_be_the_part = machine.service in (None, Service.LEASE, Service.LOCAL, Service.REPLACEMENT)
        return not (may_be_the_part or is_vacancy(old) or holdings.boot_row(new) is None)
