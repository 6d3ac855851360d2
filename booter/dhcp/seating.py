"""Which node a request's machine is, or will become by its port. docs/ports.md has the rules."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from booter.dhcp.claims import barred_move, left_elsewhere
from booter.dhcp.request import Ask, Request
from booter.inventory.protocol import Inventory, Seats
from booter.ipxe.firmware import PROBE
from booter.model.addresses import Mac
from booter.model.machine import Machine, Seat
from booter.model.nic_tag import ADMIN
from booter.model.node import Node, is_vacancy, vacancy
from booter.model.place import Assignment, Place, Standing
from booter.model.refusal import Refusal
from booter.relay82.locate import names_count
from booter.relay82.ports import seat_at


class Claimant(Struct, frozen=True):
    """A client as it will be if its request is ACKed."""

    node: Node | None
    held: Sequence[Assignment]
    machine: Machine | None = None  # if that is not the one on record
    changes_seat: bool = False
    seat: Seat | None = None  # its new one; None gives up the one that it has
    clash: str | None = None  # why it is not the node of its port


def claimant_of(
    request: Request, place: Place, held: Sequence[Assignment], inventory: Inventory
) -> Claimant | Refusal:
    site, seats, mac = inventory.site, inventory.seats, request.mac
    as_it_is = Claimant(own := site.node_of(mac), held)
    if not (site.roll.has_seats and seats and _may_claim(request, place, inventory)):
        return as_it_is
    seat = seat_at(request.evidence, place.rack, site)
    node = site.by_hostname.get(seat.hostname.lower()) if seat else None
    if own and site.roll.is_declared(mac):
        if seat is None or seat.is_by_rule or own is node:
            return as_it_is
        return _clash(as_it_is, seat, f"its MAC is {own.hostname}'s; correct one of them")
    main = site.roll.seat_of(own.mac) if own and mac in own.twins else None
    is_in_another_machine = bool(main and request.machine_id not in (None, main.uuid))
    is_imported = bool((own_seat := site.roll.seat_of(mac)) and own_seat.is_imported)
    if seat is None:
        # An imported name is the machine's own, wherever that goes.
        has_left = own and not is_imported and (is_in_another_machine or left_elsewhere(held, place))
        return _outlook(mac, None, None, seats) if has_left else as_it_is
    if own and own is node and not (is_in_another_machine or is_imported):
        return as_it_is
    if seat.is_by_rule and not (site.leases.enroll or held or vacancy(seat.hostname) in site.nodes):
        return as_it_is
    if node and (away := left_elsewhere(inventory.known(node.mac), place)):
        remedy = "correct its ip" if node.pin else f"run 'booter release {node.hostname}' if it has moved"
        return _clash(as_it_is, seat, f"that node has {away[0].ip} in {away[0].tag}; {remedy}")
    if refusal := barred_move([each for each in held if each.standing is not Standing.PIN], place, site):
        return refusal
    seat = replace(seat, uuid=request.machine_id)
    return _outlook(mac, seat, node or Node(seat.hostname, mac), seats)


def _may_claim(request: Request, place: Place, inventory: Inventory) -> bool:
    """Only a machine of its own that boots from the network, on a relay's word."""
    site, guest = inventory.site, inventory.pools.guests().get(request.mac)
    return (
        request.firmware is not None
        and request.ask in (Ask.DISCOVER, Ask.SELECT)
        and place.tag.purpose == ADMIN
        and place.conflict is None
        and names_count(request.evidence, site)
        and not (request.is_probe or request.own_name == PROBE)
        and not (guest and guest.host)
        and not is_vacancy(request.mac)
    )


def _outlook(mac: Mac, seat: Seat | None, node: Node | None, seats: Seats) -> Claimant:
    return Claimant(node, *seats.outlook(mac, seat), changes_seat=True, seat=seat)


def _clash(claimant: Claimant, seat: Seat, why: str) -> Claimant:
    return replace(claimant, clash=f"it is on the port of {seat.hostname}, but {why}")
