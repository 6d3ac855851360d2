"""Judges what a client asks for against the addresses that it holds. No I/O."""

from collections.abc import Sequence

from booter.dhcp.request import Request, RequestKind
from booter.model.addresses import Ip
from booter.model.lease import (
    AddressSource,
    AddressState,
    Assignment,
    ClientLink,
    former_addresses,
    held_back,
    moved_rack,
)
from booter.model.refusal import Reason, Refusal
from booter.model.site import OnMove, Site


def current_address(held: Sequence[Assignment], place: ClientLink) -> Assignment | None:
    """The address that the node has in this place; a pin comes before a lease, and that before others."""
    here = [each for each in held if each.is_usable and place.network_of(each.ip)]
    if len(here) < 2:
        return here[0] if here else None
    return max(here, key=lambda each: (each.state is AddressState.PIN, each.origin is AddressSource.DHCP))


def address_for(request: Request, held: Sequence[Assignment], place: ClientLink) -> Assignment | None:
    """Returns the node's address here. A former one is given back when it starts over, not at a renewal."""
    for former in former_addresses(held, place):
        if asks_for(request, former.ip):
            return former
    return current_address(held, place)


def asks_for(request: Request, ip: Ip) -> bool:
    return request.kind is RequestKind.DISCOVER or request.address == ip


def left_elsewhere(held: Sequence[Assignment], place: ClientLink) -> list[Assignment]:
    """What the node left behind in another rack, as opposed to in a subnet that was renumbered."""
    return [
        each
        for each in held
        if each.tag.purpose == place.tag.purpose
        and not place.network_of(each.ip)
        and each.state not in (AddressState.DECLINED, AddressState.STATIC)
        and not (each.state is AddressState.OUT_OF_RANGE and each.tag == place.tag)
    ]


def barred_move(held: Sequence[Assignment], place: ClientLink, site: Site) -> Refusal | None:
    if refusal := held_back(held, place, site.topology):
        return refusal
    for old in left_elsewhere(held, place):
        if old.state is AddressState.PIN:
            remedy = "change its ip in the site file and run 'booter reload'"
        elif site.leases.on_move is OnMove.REFUSE:
            command = f"release {old.mac}" if old.is_releasable else f"move {old.mac} {place.tag}"
            remedy = f"run 'booter {command}'"
        else:
            continue
        return moved_rack(old, place, remedy)
    return None


def misfit(
    request: Request, held: Sequence[Assignment], current: Assignment | None, place: ClientLink
) -> Refusal | None:
    """The node's own address has left the site file, which may be a slip: that earns no NAK."""
    own = next((each for each in held if each.ip == request.address), None)
    if current or own is None or own.state is not AddressState.OUT_OF_RANGE or own.tag != place.tag:
        return None
    if place.network_of(request.evidence.link) and not place.network_of(own.ip):
        return None  # the link itself shows that the rack was renumbered
    message = f"its address {own.ip} no longer fits the site file; restore the range, or let it ask anew"
    return Refusal(Reason.WRONG_ADDRESS, message)


def off_link(ip: Ip, held: Sequence[Assignment], place: ClientLink) -> Refusal:
    for old in left_elsewhere(held, place):
        if old.ip == ip:
            return Refusal(
                Reason.MOVED_RACK, f"asked for its old address {ip} of {old.tag}, but is now in {place}"
            )
    return Refusal(Reason.WRONG_SUBNET, f"asked for {ip}, which cannot work in {place}")


def objection(
    request: Request, held: Sequence[Assignment], current: Assignment | None, place: ClientLink, site: Site
) -> Refusal | None:
    """Why a REQUEST for an address on the right link may not even try for it."""
    ip = request.address
    if current:
        if current.ip == ip:
            return None
        return Refusal(Reason.ADDRESS_TAKEN, f"asked for {ip}, but its address is {current.ip}")
    if request.kind is RequestKind.SELECT:
        return barred_move(held, place, site)
    # Only an exchange that began with DISCOVER moves a node: a late renewal must not move it back.
    leases = [each for each in held if each.state is not AddressState.STATIC]
    if others := [each for each in leases if each.tag.purpose == place.tag.purpose]:
        return Refusal(Reason.ADDRESS_TAKEN, f"asked for {ip}, but is on record with {others[0].ip}")
    if request.kind is RequestKind.INIT_REBOOT:  # it may be another server's client, RFC 2131 §4.3.2
        return Refusal(Reason.UNKNOWN_NODE, f"asked to keep {ip}, but has no address here; it will ask anew")
    return None


def earns_nak(request: Request, refusal: Refusal) -> bool:
    """A NAK makes a node drop its address, so it is sent only on certain knowledge."""
    if refusal.reason is Reason.WRONG_ADDRESS:
        return request.kind is RequestKind.SELECT
    return refusal.reason is Reason.ADDRESS_TAKEN
