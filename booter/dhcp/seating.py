"""Whether a request makes its machine another node than it was. docs/ports.md has these rules in prose."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from booter.dhcp.claims import left_elsewhere
from booter.dhcp.request import Ask, Request
from booter.inventory.protocol import Inventory, Seats
from booter.ipxe.firmware import PROBE
from booter.model.addresses import Mac
from booter.model.machine import Machine, Seat
from booter.model.nic_tag import ADMIN
from booter.model.node import Node, is_vacancy, vacancy
from booter.model.place import Assignment, Place
from booter.model.site import OnConflict, Site
from booter.relay82.ports import seat_at


class Reseating(Struct, frozen=True):
    """How things will stand if the request is ACKed."""

    seat: Seat | None  # None gives up the one that it has
    node: Node | None
    held: Sequence[Assignment]
    machine: Machine


def reseating(
    request: Request, place: Place, held: Sequence[Assignment], inventory: Inventory
) -> Reseating | str | None:
    """Text says why the machine is not the node of its port."""
    site, seats, mac = inventory.site, inventory.seats, request.mac
    if not (site.roll.has_seats and seats and _may_claim(request, place, inventory)):
        return None
    seat, own = seat_at(request.evidence, place.rack, site), site.node_of(mac)
    if seat is None:
        has_left = own and not site.roll.is_declared(mac) and left_elsewhere(held, place)
        return _outlook(mac, None, None, seats) if has_left else None
    node = site.by_hostname.get(seat.hostname.lower())
    if own and own is node:
        # A twin on the main NIC's port has replaced it.
        is_promoted = mac in own.twins and (main := site.roll.seat_of(own.mac)) and main.port == seat.port
        if not is_promoted:
            return None
    elif own and site.roll.is_declared(mac):
        return None if seat.is_by_rule else _clash(seat, f"its MAC is {own.hostname}'s; correct one of them")
    if seat.is_by_rule and not (site.leases.enroll or held or vacancy(seat.hostname) in site.nodes):
        return None
    if node and (away := left_elsewhere(inventory.known(node.mac), place)):
        remedy = "correct its ip" if node.pin else f"run 'booter release {node.hostname}' if it has moved"
        return _clash(seat, f"that node has {away[0].ip} in {away[0].tag}; {remedy}")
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
        and _is_vouched_for(request, site)
        and not (request.is_probe or request.own_name == PROBE)
        and not (guest and guest.host)
        and not is_vacancy(request.mac)
    )


def _is_vouched_for(request: Request, site: Site) -> bool:
    return bool(request.evidence.giaddr) or site.relay.on_conflict is OnConflict.CIRCUIT_ID


def _outlook(mac: Mac, seat: Seat | None, node: Node | None, seats: Seats) -> Reseating:
    return Reseating(seat, node, *seats.outlook(mac, seat))


def _clash(seat: Seat, why: str) -> str:
    return f"it is on the port of {seat.hostname}, but {why}"
