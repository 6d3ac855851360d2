"""Stores all that one ACK changes in one commit: the lease, the node, its interfaces and its machine."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from booter.inventory.arrivals import learn_from
from booter.inventory.assignments import Holdings
from booter.inventory.availability import answers_pings, if_reclaimable, taken_by
from booter.inventory.identity import LocalIdentities
from booter.inventory.interfaces import Completion
from booter.inventory.machines import StoredMachines
from booter.inventory.ping_check import PingCheck
from booter.inventory.protocol import LeaseRequest
from booter.inventory.replacement import ReplacementPlan
from booter.model.addresses import Ip, Mac
from booter.model.lease import Assignment, Origin, Standing, former_addresses, held_back
from booter.model.node import Node, vacancy
from booter.model.refusal import Reason, Refusal
from booter.model.sighting import Committed
from booter.store.errors import InventoryUnavailable, Overtaken
from booter.store.records import BY_DHCP, OWNED, Kind, Record, Row

_NOTHING_MORE = Committed()


class _Grant(Struct):
    """One ACK's commit, as it is put together."""

    mac: Mac  # The NIC that holds the lease.
    lease: Row
    rows: dict[Ip, Row]  # The others that change.
    is_renewal: bool  # The NIC has been ACKed this address before, and nothing else about it changes.
    to_ping: list[Ip]  # The free addresses that it takes.
    records: Sequence[Record] = ()
    committed: Committed = _NOTHING_MORE


class Granting:
    def __init__(
        self,
        holdings: Callable[[], Holdings],
        machines: StoredMachines,
        identities: LocalIdentities,
        completion: Completion,
        pings: PingCheck,
        *,
        is_shared: bool,
    ) -> None:
        """`is_shared` says that other head nodes write to the same store."""
        self._holdings = holdings
        self._machines = machines
        self._identities = identities
        self._completion = completion
        self._pings = pings
        self._is_shared = is_shared

    async def commit(self, request: LeaseRequest) -> Committed | Refusal:
        """Nothing yields between the last plan and its write, so no two requests get one address."""
        ledger = self._holdings().ledger
        while True:
            await ledger.settle(request.ip, *self._holdings().site.macs_of(request.mac))
            if isinstance(grant := self._plan(request), Refusal):
                return grant
            keys: list[Ip | str] = [*grant.rows, *(record.key for record in grant.records)]
            if any(map(ledger.is_unsettled, keys)):
                await ledger.settle(*keys)
            elif unpinged := [ip for ip in grant.to_ping if not self._pings.is_cleared(grant.mac, ip)]:
                await self._pings.clear_all(grant.mac, unpinged)
            else:
                break
        if grant.is_renewal:
            await self._renew(grant)
            return grant.committed
        for stock in self._holdings().stocks.plain(request.place.networks):
            stock.withdraw(grant.mac)
        await ledger.write([*grant.rows.values(), grant.lease], grant.records).stored()
        self._machines.note_stored(grant.records)
        return grant.committed

    def _plan(self, request: LeaseRequest) -> _Grant | Refusal:
        holdings, sighting = self._holdings(), request.sighting
        change = sighting.change if sighting else None
        replacement = self._identities.plan(request.mac, change) if change else None
        if isinstance(grant := self._plan_lease(request, replacement, holdings), Refusal):
            return grant
        if sighting is None:
            return grant

        site, machines = holdings.site, self._machines
        node = site.node_of(grant.mac)
        if change:
            name = change.identity.hostname if change.identity else None
            node = (site.by_hostname.get(name.lower()) or Node(name, vacancy(name))) if name else None
        machine = replacement.machine if replacement else machines.get(grant.mac)
        lesson = learn_from(sighting, machine, node, machines, site)
        if replacement:
            replacement.put(lesson.machine)
            grant.records = [*replacement.records, *lesson.records[1:]]
        elif lesson.records:
            grant.records = machines.records_for(lesson.records)
        if replacement or lesson.remark:
            grant.committed = Committed(replacement.replacement if replacement else None, lesson.remark)
        if site.layouts and not grant.is_renewal and (node or not change):
            self._add_interfaces(grant, node.mac if change and node else grant.mac)
        return grant

    def _plan_lease(
        self, request: LeaseRequest, replacement: ReplacementPlan | None, holdings: Holdings
    ) -> _Grant | Refusal:
        place, ip, now = request.place, request.ip, self._machines.clock()
        if replacement:
            mac, assigned = replacement.primary, replacement.assignments()
            rows = {row.ip: row for row in replacement.rows}
        else:
            mac = holdings.site.lead(request.mac)
            assigned, rows = holdings.known(mac), {}
        row = rows.pop(ip, None) or holdings.ledger.rows.get(ip)
        if any(other.ip != ip for other in assigned):
            rows |= {old.ip: old for old in self._outdated(request, assigned, row, rows, now)}
        if row and any(former.ip == ip for former in former_addresses(assigned, place)):
            return _Grant(mac, self._granted(replace(row, kind=Kind.LEASE), now), rows, False, [])
        if row and any(own.ip == ip and own.is_usable for own in assigned):
            is_renewal = row.is_booted_on and not (rows or replacement)
            return _Grant(mac, self._granted(row, now), rows, is_renewal, [])

        stock = holdings.stocks.at(ip)
        if other := next((own for own in assigned if own.is_usable and place.network_of(own.ip)), None):
            return Refusal(Reason.ADDRESS_TAKEN, f"asked for {ip}, but its address is {other.ip}")
        if refusal := held_back(assigned, place, holdings.site.topology):  # It was allocated meanwhile.
            return refusal
        if holder := taken_by(holdings, mac, place, ip, now):
            return Refusal(Reason.ADDRESS_TAKEN, f"asked for {ip}, which is {holder}")
        if stock is None or stock.tags or ip not in stock.leasable:
            return Refusal(Reason.WRONG_ADDRESS, f"asked for {ip}, which is outside the ranges of {place}")
        lease = self._granted(Row.on(stock.network, ip, Kind.LEASE, mac, now), now)
        if request.is_renewal and not (row and row.kind in OWNED):
            return _Grant(
                mac, lease, rows, False, []
            )  # It has the address already, so it would answer itself.
        stock.catch_up(now)
        return answers_pings(ip) if ip in stock.answering else _Grant(mac, lease, rows, False, [ip])

    def _outdated(
        self,
        request: LeaseRequest,
        assigned: Sequence[Assignment],
        row: Row | None,
        planned: dict[Ip, Row],
        now: float,
    ) -> list[Row]:
        """Returns what becomes of a NIC's other leases when it takes this one, as it has one per purpose.

        They are freed. But a slip in the site file must cost no address, so one that does not fit the file
        is retired, and stays the NIC's until it takes that again or takes a pin. It is no slip if the
        link itself is in another subnet now.
        """
        place, ip, link, rows = request.place, request.ip, request.link, list[Row]()
        takes_pin = row is not None and row.kind is Kind.PIN
        formers = former_addresses(assigned, place)
        still_awaited = [] if any(former.ip == ip for former in formers) else formers
        for other in assigned:
            is_lease = other.origin is Origin.DHCP and other.standing is not Standing.PIN
            if other.ip == ip or other.tag.purpose != place.tag.purpose or not is_lease:
                continue
            old = planned.get(other.ip) or self._holdings().ledger.rows[other.ip]
            is_off_link = place.network_of(link) and not place.network_of(old.ip)
            if takes_pin or is_off_link or not (other.standing is Standing.MISFIT or other in still_awaited):
                rows.append(old.disowned(now))
            elif old.kind is Kind.LEASE:
                rows.append(replace(old, kind=Kind.RETIRED, at=now))
        return rows

    def _add_interfaces(self, grant: _Grant, node_mac: Mac) -> None:
        """Adds the addresses that the node declares. Until the commit, the site knows it by `node_mac`."""
        plan = self._completion.plan_beside(grant.mac, node_mac, [*grant.rows.values(), grant.lease])
        if all(row.ip != grant.lease.ip for row in plan.rows):
            grant.rows |= {row.ip: row for row in plan.rows}
            grant.to_ping += [row.ip for row in plan.picked]

    async def _renew(self, grant: _Grant) -> None:
        """Waits for no write, unless a crash that lost it could give the address to a second node."""
        holdings, renewed = self._holdings(), grant.lease
        ledger, row = holdings.ledger, holdings.ledger.rows[renewed.ip]
        must_be_stored = if_reclaimable(holdings, row.ip, renewed.expires) is not None
        if not (must_be_stored or grant.records):
            ledger.touch(renewed)
            return
        try:
            await ledger.write([renewed], grant.records).stored()
            self._machines.note_stored(grant.records)
        except Overtaken:
            raise
        except InventoryUnavailable:
            is_still_its_own = ledger.rows.get(row.ip) is row and not ledger.is_unsettled(row.ip)
            # Another head may be giving it away just now.
            may_be_reclaimed = self._is_shared and if_reclaimable(holdings, row.ip, self._machines.clock())
            if not self._machines.can_do_without(grant.records) or may_be_reclaimed or not is_still_its_own:
                raise
            ledger.touch(renewed)  # A full disk turns no known node away.

    def _granted(self, row: Row, now: float) -> Row:
        at = now if row.kind in BY_DHCP else row.at  # That of the others orders a NIC's addresses.
        return replace(row, at=at, expires=max(row.expires, now + self._holdings().site.leases.seconds))
