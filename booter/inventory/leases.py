"""The rules for local addresses. docs/dhcp.md gives them in prose."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from booter.inventory.allocation import LocalIpam
from booter.inventory.assignments import Assignments
from booter.inventory.availability import choose
from booter.inventory.granting import Granting
from booter.inventory.identity import LocalIdentities
from booter.inventory.interfaces import InterfaceReconciler
from booter.inventory.lease_clock import LeaseClock
from booter.inventory.machines import StoredMachines
from booter.inventory.node_index import NodeIndex
from booter.inventory.ping_check import PingCheck
from booter.inventory.protocol import NOT_TRITON, LeaseRequest, Usage
from booter.inventory.reservations import is_pinned, new_pin, pin_changes, waiting_pins
from booter.inventory.site_edits import follow_site
from booter.inventory.upgrade import upgrade_records
from booter.model.addresses import Ip, Mac
from booter.model.lease import AddressSource, Assignment, ClientLink
from booter.model.machine import Machine
from booter.model.nic_tag import ADMIN
from booter.model.refusal import Reason, Refusal
from booter.model.sighting import Committed
from booter.model.site import Site
from booter.ping import Pinger
from booter.pxe.source import BootSource
from booter.store.archive import LedgerArchive
from booter.store.errors import InventoryUnavailable, WriteConflict, retry_on_conflict
from booter.store.own_ledger import ledger_on
from booter.store.records import OWNED, AddressKind, AddressRecord, Nic, Store
from booter.store.shared_ledger import SharedLedger, SharedStore
from booter.turns import in_batches

MAX_MISFITS_LISTED = 100
MIN_INFRASTRUCTURE = 4  # a network keeps this many out, or an eighth of its addresses if that is more


class LocalInventory:
    boots: BootSource  # The daemon sets it.
    boot_trackers = ()
    boot_cache = NOT_TRITON
    is_remote = False
    network_trouble = None  # the networks come from the site file

    _assignments: Assignments  # once it is open

    def __init__(
        self,
        site: Site,
        store: Store,
        warn: Callable[[str], None],
        clock: Callable[[], float] = time.time,
        pinger: Pinger | None = None,
        steady_clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Without a `pinger` no address is pinged, whatever the site file says."""
        self.site = site
        self._lease_clock = LeaseClock(clock, steady_clock)
        clock = self._lease_clock.now
        self._pings = PingCheck(lambda: self._assignments, pinger, clock, warn)
        self._reconciler = InterfaceReconciler(lambda: self._assignments, self._pings, clock)
        self.ipam = LocalIpam(lambda: self._assignments, self._reconciler, self._pings, clock)
        self._warn = warn
        self._clock = clock
        self.heads = store.heads if isinstance(store, SharedStore) else None
        self._ledger = (
            SharedLedger(store, self._update_pool, self._reidentify, self._keep_peers_out, clock)
            if isinstance(store, SharedStore)
            else ledger_on(store, self._update_pool, self._reidentify)
        )
        self.archive = LedgerArchive(self._ledger, lambda: self.apply(self.site), clock)
        self.machines = StoredMachines(self._ledger, lambda: self.site, self._has_booted, clock)
        self.identities = LocalIdentities(
            lambda: self._assignments, self.machines, self._settle_in, self._pings
        )
        self._granting = Granting(
            lambda: self._assignments,
            self.machines,
            self.identities,
            self._reconciler,
            self._pings,
            is_shared=self.heads is not None,
        )

    @property
    def nodes(self) -> NodeIndex:
        return self.machines.nodes

    async def open(self) -> list[str]:
        await self._ledger.open()
        self._lease_clock.resume_from(max((row.at for row in self._ledger.rows.values()), default=None))
        return await self.apply(self.site)

    async def apply(self, site: Site) -> list[str]:
        nodes = NodeIndex(site)
        nodes.identify_all(self._ledger.machines.values())
        assignments = Assignments(site, nodes, self._ledger, self._lease_clock)
        if hasattr(self, "_assignments"):
            assignments.pools.carry_over(self._assignments.pools)
        self.site, self.machines.nodes, self._assignments = site, nodes, assignments
        if self.heads:
            self.heads.announce(site)
            self._keep_peers_out()
        booted = [row.mac for row in self._ledger.rows.values() if row.mac and _is_acked_for_admin(row)]
        of_machines = await upgrade_records(booted, site, self.machines, self._ledger)
        of_machines += await follow_site(site, self.machines, self._ledger)
        if error := await self._try_pins():
            return [*of_machines, f"changed pins are not in force until they can be stored: {error}"]
        unmet = await self._reconciler.complete_all()
        if left_out := unmet[MAX_MISFITS_LISTED:]:
            unmet[MAX_MISFITS_LISTED:] = [
                f"{len(left_out)} more warnings about declared or deferred addresses"
            ]
        return [
            *self._pings.warnings(),
            *waiting_pins(nodes, self._ledger),
            *self._misfits(),
            *unmet,
            *of_machines,
        ]

    async def close(self) -> None:
        self._reconciler.close()
        self._pings.close()
        await self._ledger.close()

    async def catch_up(self) -> None:
        await self._ledger.catch_up()

    async def look_again(self, mac: Mac, *, is_last_chance: bool) -> None:
        """The site file is the only source of racks."""

    def end_boot(self, mac: Mac) -> None:
        """Nothing is remembered per boot."""

    async def find(self, mac: Mac) -> Sequence[Assignment]:
        mac = self.machines.nodes.primary_mac(mac)
        await self._ledger.wait_for_writes(mac)
        if new_pin(self._assignments, mac, 0.0):  # it was waiting, for its address or for the disk
            await self._try_pins()
            await self._ledger.wait_for_writes(mac)
        return self.known(mac)

    def known(self, mac: Mac) -> Sequence[Assignment]:
        return self._assignments.known(self.machines.nodes.primary_mac(mac))

    def holder(self, ip: Ip) -> Mac | None:
        row = self._ledger.rows.get(ip)
        return row.mac if row and row.kind in OWNED else None

    async def offer(self, mac: Mac, place: ClientLink, wanted: Ip | None, netboots: bool) -> Ip | Refusal:
        if failure := self._ledger.failure:  # the client would prefer it to another head's, and get no ACK
            raise InventoryUnavailable(failure)
        mac = self.machines.nodes.primary_mac(mac)
        while True:
            ip = choose(self._assignments, mac, place, wanted, self._clock())
            if isinstance(ip, Refusal):
                return ip
            if pool := self._assignments.pools.at(ip):
                pool.hold(mac, ip, self._clock())  # Others choose other addresses during the ping.
            if await self._pings.clear(mac, ip):
                return ip
            for held in self.known(mac):  # An earlier request of its own may have been ACKed meanwhile.
                if held.is_usable and place.network_of(held.ip):
                    return held.ip

    def preview(self, mac: Mac, place: ClientLink) -> Ip | Refusal:
        return choose(self._assignments, self.machines.nodes.primary_mac(mac), place, None, self._clock())

    def withdraw_offer(self, mac: Mac, place: ClientLink) -> None:
        for pool in self._assignments.pools.plain(place.networks):
            pool.withdraw(self.machines.nodes.primary_mac(mac))

    async def commit(self, request: LeaseRequest) -> Committed | Refusal:
        is_new_node = request.sighting is not None and request.sighting.change is not None
        mac = self.machines.nodes.primary_mac(request.mac)
        if not (self.site.layouts or is_new_node or mac in self._ledger.nics):
            return await self._granting.commit(request)
        before, evicted = self._assignments.boot_row(mac), self.holder(request.ip)
        if not isinstance(committed := await self._granting.commit(request), Refusal):
            mac = self.machines.nodes.primary_mac(request.mac)  # The commit may have made it another node's.
            await self._complete(mac, before, evicted, is_new_node=is_new_node)
        return committed

    async def _complete(
        self, mac: Mac, before: AddressRecord | None, evicted: Mac | None, *, is_new_node: bool
    ) -> None:
        """Gives a node what waited for it to have a place, and says what it still lacks. It boots even so."""
        is_placed_anew = (
            before is None or before.tag.rack_key != (self._assignments.boot_row(mac) or before).tag.rack_key
        )
        try:
            if is_new_node:
                await self.find(mac)
            if evicted and evicted != mac:
                await self._reconciler.evict(evicted)
            if evicted == mac and not is_placed_anew:
                await self._reconciler.complete_without_waiting(mac)
                return
            refusals = await self._reconciler.complete(mac, has_moved=is_placed_anew)
            problems = [refusal.message for refusal in refusals]
        except InventoryUnavailable as error:
            problems = [f"the declared networks of {mac} have no addresses yet: {error}"]
        for problem in problems if is_placed_anew else ():
            self._warn(problem)

    async def decline(self, assignment: Assignment) -> str:
        await self._ledger.wait_for_writes(assignment.mac, assignment.ip)
        row = self._ledger.rows.get(assignment.ip)
        if row is None or row.mac != assignment.mac:
            return "it is no longer this node's"
        if row.kind is AddressKind.PIN:
            return "it is pinned, so it stays"
        if assignment.origin is not AddressSource.DHCP:
            return "it did not come from DHCP, so it stays"
        await self._ledger.write([replace(row, kind=AddressKind.DECLINED, at=self._clock())]).stored()
        return "it is set aside for an hour"

    def exclude(self, ip: Ip) -> None:
        pool = self._assignments.pools.at(ip)
        if pool is None or ip not in pool.leasable:
            return
        if ip in pool.infrastructure:
            pool.infrastructure.move_to_end(ip)
            return
        if self.holder(ip) or ip in self.machines.nodes.pins or self._ledger.is_pending(ip):
            return
        now = self._clock()
        rows = [AddressRecord.on(pool.network, ip, AddressKind.INFRASTRUCTURE, None, now)]
        # Any sender can write a giaddr, so without a limit this would be a way to drain the network.
        if len(pool.infrastructure) >= max(MIN_INFRASTRUCTURE, pool.leasable.size // 8):
            longest_silent = next(iter(pool.infrastructure))
            if self._ledger.is_pending(longest_silent):
                return
            rows.append(self._ledger.rows[longest_silent].disowned(now))
        self._ledger.write(rows)

    async def move(self, mac: Mac, place: ClientLink) -> Ip | Refusal:
        return Refusal(
            Reason.MOVED_RACK,
            "move is for a NIC in NAPI",
            f"run 'booter release {mac}', and it is readdressed when it asks",
        )

    async def release(self, mac: Mac, ip: Ip | None) -> Sequence[Ip] | Refusal:
        return await retry_on_conflict(lambda: self._release(mac, ip))

    async def _release(self, mac: Mac, ip: Ip | None) -> Sequence[Ip] | Refusal:
        await self._ledger.wait_for_writes(mac)
        held = self._ledger.rows_of(mac)
        rows = [row for row in held if ip in (None, row.ip)]
        pins = [row for row in rows if row.kind is AddressKind.PIN and is_pinned(self.machines.nodes, row)]
        freed = [row.ip for row in rows if row.kind in OWNED and row not in pins]
        nic = self._ledger.nics.get(mac) if freed or ip is None else None
        if pins and not (freed or nic):
            return Refusal(
                Reason.NOT_RELEASABLE,
                f"{pins[0].ip} is pinned to {self.machines.nodes.pins[pins[0].ip].hostname}",
                "remove its ip from the site file and run 'booter reload' first",
            )
        if nic:
            nic = nic.without(ip) if ip and (held[1:] or nic.deferred) else Nic(mac)
        if freed or nic:
            disowned = [row.disowned(self._clock()) for row in rows if row not in pins]
            unnamed = self.identities.released(mac) if ip is None else []
            await self._ledger.write(disowned, [*filter(None, [nic]), *unnamed]).stored()
            await self._ledger.until_reusable(freed)
            if any(ip in self.machines.nodes.pins for ip in freed):
                await self._try_pins()
        return freed

    async def assignments(self, *, must_be_whole: bool = False) -> Sequence[Assignment]:
        assignment, found = self._assignments.assignment, list[Assignment]()
        async for rows in in_batches(list(self._ledger.rows.values())):
            found += [assignment(row.mac, row) for row in rows if row.mac and row.kind in OWNED]
        return found

    async def usage(self) -> Mapping[str, Usage]:
        return self._assignments.pools.usage(self._clock())

    async def recent_usage(self) -> Mapping[str, Usage]:
        return await self.usage()

    def _has_booted(self, mac: Mac) -> bool:
        return any(map(_is_acked_for_admin, self._ledger.rows_of(mac)))

    def _keep_peers_out(self) -> None:
        for ip in self.heads.peers if self.heads else ():
            self.exclude(ip)

    def _update_pool(self, ip: Ip, row: AddressRecord | None) -> None:
        self._assignments.pools.update(ip, row)

    def _reidentify(self, machines: Sequence[Machine]) -> None:
        self.machines.nodes.reidentify(machines)

    async def _settle_in(self, mac: Mac) -> None:
        await self.find(mac)
        if self.site.layouts:
            await self._reconciler.complete(mac)

    async def _try_pins(self) -> str | None:
        """Store the site file's pins, as far as their addresses are free. Returns an error, if any."""
        ledger = self._ledger
        while changes := list(pin_changes(self._assignments, self._clock())):
            keys = [key for rows in changes for row in rows for key in (row.ip, row.mac) if key]
            if any(map(ledger.is_pending, keys)):
                await ledger.wait_for_writes(*keys)
                continue
            try:
                for change in [ledger.write(rows) for rows in changes]:
                    await change.stored()
            except WriteConflict:
                continue
            except InventoryUnavailable as error:
                return str(error)
        return None

    def _misfits(self) -> Iterator[str]:
        misfits = [row for row in self._ledger.rows.values() if row.mac and self._assignments.is_misfit(row)]
        for row in misfits[:MAX_MISFITS_LISTED]:
            yield (
                f"{row.ip} of {row.mac} ({row.nic_tag}) no longer fits the site file, so it is kept but not "
                f"ACKed; restore its range, or run 'booter release {row.mac} --address {row.ip}'"
            )
        if len(misfits) > MAX_MISFITS_LISTED:
            yield f"{len(misfits) - MAX_MISFITS_LISTED} more addresses no longer fit the site file"


def _is_acked_for_admin(row: AddressRecord) -> bool:
    return row.kind in OWNED and row.expires > 0 and row.tag.purpose == ADMIN
