"""All that changes when a NIC takes another's place. No I/O."""

from msgspec.structs import replace

from booter.inventory.local.holdings import Holdings
from booter.inventory.local.rows import OWNED, Kind, Nic, Record, Row
from booter.inventory.protocol import Machines
from booter.model.addresses import Mac
from booter.model.machine import HOLD, BootOrder, Handover, Machine, Seat
from booter.model.node import is_vacancy, vacancy
from booter.model.platform import LOCAL_PLATFORM

MAX_TWINS = 15


class Succession:
    """It starts as no change at all. `main` is the NIC that will hold the node's lease."""

    def __init__(self, holdings: Holdings, machines: Machines, new: Mac) -> None:
        self.rows: list[Row] = []
        self.handover: Handover | None = None
        self.main = holdings.site.lead(new)
        self._site, self._ledger, self._machines = holdings.site, holdings.ledger, machines
        self._new, self._now = new, machines.clock()
        self._edited: dict[Mac, Machine] = {}
        self._nics: list[Nic] = []

    @property
    def records(self) -> list[Record]:
        return [*self._edited.values(), *self._nics]

    @property
    def machine(self) -> Machine:
        return self._edited.get(self.main) or self._machines.get(self.main)

    def succeed(self, old: Mac | None, seat: Seat | None) -> None:
        """Without `old`, the seat has no node yet; without either, the NIC only leaves its own."""
        new, roll = self._new, self._site.roll
        before, own = self._machines.get(old) if old else Machine(new), self._machines.get(new)
        stays = roll.is_declared(new) or (seat is not None and seat == roll.seat_of(new))
        # An order is its node's, unless it is what protects a machine's disks.
        hold = own.hold if stays else self._hold_on(new)
        own = own if stays or roll.node_of(new) is None else Machine(new, install=own.install)
        if not stays:
            self._leave(new)
        if old:
            self._leave(old)
            self._move_guests(old)
        elif seat:  # so that two first comers wait for each other
            self._edit(vacancy(seat.hostname))
        node = self._site.node_of(old) if old else None
        hostname = node.hostname if node else seat.hostname if seat else None
        # The disks may have stayed, or have come along. Either way only an order may wipe them.
        order, install = hold or before.order or own.order, before.install or own.install
        boot = before if before.running else own
        self._edit(new, seat=seat, order=order, running=boot.running, then=boot.then, install=install)
        self._edit(new, hostname=hostname if order or install else None)
        self.main = new
        self._hand_over_rows(old, keeps_its_pin=stays)
        if old or seat:
            self.handover = Handover(
                new, hostname, None if old and is_vacancy(old) else old, install is not None
            )

    def reseat(self, mac: Mac, seat: Seat | None) -> None:
        """Only its name changes, or the grounds for that."""
        self._edited[mac] = self._stored(mac).reseated(seat)

    def join(self, main: Mac, seat: Seat) -> None:
        """As a twin of that NIC, which has that seat."""
        new, get = self._new, self._machines.get
        self._leave(new)
        twins = tuple(dict.fromkeys([*seat.twins, new]))[-MAX_TWINS:]
        order, install = get(main).order or self._hold_on(new), get(main).install or get(new).install
        self._edit(main, seat=replace(seat, twins=twins), order=order, install=install)
        self._edit(new, order=None)
        self.main = main
        self.rows = [
            self._given_up(row) for row in self._ledger.rows_of(new) if row.kind is not Kind.ALLOCATED
        ]

    def _stored(self, mac: Mac) -> Machine:
        return self._edited.get(mac) or self._ledger.machines.get(mac) or Machine(mac)

    def _edit(self, mac: Mac, **changes: object) -> None:
        self._edited[mac] = replace(self._stored(mac), **changes)

    def _hold_on(self, mac: Mac) -> BootOrder | None:
        node, machine = self._site.node_of(mac), self._machines.get(mac)
        is_kept = node and node.platform == LOCAL_PLATFORM and self._site.installers and not machine.install
        return HOLD if is_kept else machine.hold

    def _leave(self, mac: Mac) -> None:
        """Each NIC that parts from a node keeps only what protects its machine's disks."""
        node = self._site.node_of(mac)
        kept = {"install": self._machines.get(mac).install, "order": self._hold_on(mac)}
        if node and mac in node.twins:
            if seat := self._stored(node.mac).seat:
                self._edit(
                    node.mac, seat=replace(seat, twins=tuple(each for each in seat.twins if each != mac))
                )
        elif node and node.mac == mac:
            for twin in node.twins:
                self._edit(twin, **kept)
        self._edit(mac, seat=None, hostname=None, running=None, then=None, **kept)
        if is_vacancy(mac):
            self._edited[mac] = Machine(mac)

    def _move_guests(self, old: Mac) -> None:
        new, nics = self._new, self._ledger.nics
        self._nics += [
            replace(nics[each], host=new) for each in self._ledger.guests_on.get(old, ()) if each != new
        ]
        if old in nics:
            own = nics[new].orders if new in nics else ()
            self._nics += [Nic(old), replace(nics[old], mac=new, orders=(*nics[old].orders, *own))]

    def _hand_over_rows(self, old: Mac | None, *, keeps_its_pin: bool) -> None:
        own = [row for row in self._ledger.rows_of(self._new) if row.kind in OWNED - {Kind.ALLOCATED}]
        olds = [row for row in (self._ledger.rows_of(old) if old else ()) if row.kind in OWNED]
        pinned = {row.tag.purpose for row in own if row.kind is Kind.PIN and keeps_its_pin}
        outranked = [
            row for row in olds if row.tag.purpose in pinned and row.kind in (Kind.LEASE, Kind.RETIRED)
        ]
        inherited = [row for row in olds if row not in outranked]
        covered = {row.tag.purpose for row in inherited if row.kind is not Kind.ALLOCATED}
        given_up = [
            row for row in own if (not keeps_its_pin if row.kind is Kind.PIN else row.tag.purpose in covered)
        ]
        # Those that are freed come first, since a MAC has one lease in a subnet.
        self.rows = [
            *map(self._given_up, (*outranked, *given_up)),
            *(replace(row, mac=self._new) for row in inherited),
        ]

    def _given_up(self, row: Row) -> Row:
        """A pin waits in its node's vacancy for the next machine."""
        node = self._site.pins.get(row.ip) if row.kind is Kind.PIN else None
        return replace(row, mac=vacancy(node.hostname), expires=0.0) if node else row.disowned(self._now)
