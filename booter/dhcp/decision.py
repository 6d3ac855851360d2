"""What to answer to a request. docs/dhcp.md gives these rules in prose."""

from collections.abc import Sequence

from msgspec import Struct

from booter.dhcp.request import Ask, Request
from booter.dhcp.wire import MessageType, Option
from booter.inventory.protocol import Inventory, InventoryUnavailable
from booter.model.addresses import NO_IP, Ip
from booter.model.place import Assignment, Place, Standing
from booter.model.refusal import Reason, Refusal
from booter.model.site import OnMove, Site
from booter.relay82.locate import locate


class Decision(Struct, frozen=True):
    site: Site
    place: Place | None = None
    reply: MessageType | None = None  # None is silence
    ip: Ip = NO_IP  # the client's address, for an OFFER or an ACK
    refusal: Refusal | None = None
    remark: str | None = None  # something that the operator should look into


async def decide(request: Request, inventory: Inventory) -> Decision:
    site, place = inventory.site, None
    if refusal := _distrust(request, site):
        return Decision(site, refusal=refusal)
    try:
        located = locate(request.evidence, site)
        if _may_be_new_rack(request, located):
            await inventory.look_again(request.mac, is_last_chance=isinstance(located, Place))
            site = inventory.site
            located = locate(request.evidence, site)
        place = located if isinstance(located, Place) else None
        inventory.keep_out(request.evidence.giaddr or request.arrival.local)

        if request.ask is not Ask.DISCOVER and request.server_id not in (None, site.server.address):
            if place:
                inventory.withdraw_offer(request.mac, place)
            message = f"the client is talking to the DHCP server at {request.server_id}"
            return Decision(site, place, refusal=Refusal(Reason.OTHER_SERVER, message))
        if request.ask is Ask.RELEASE:  # the address stays: many nodes go on to configure it statically
            return Decision(site, place)
        if request.ask is Ask.DECLINE:
            return await _decline(request, site, place, inventory)
        if isinstance(located, Refusal):
            return Decision(site, refusal=located)
        held = await inventory.find(request.mac)
        if inventory.site is not site:  # a reload came in between
            return await decide(request, inventory)
        return await _serve(request, site, located, held, inventory)
    except InventoryUnavailable as error:
        return Decision(site, place, refusal=Refusal(Reason.INVENTORY_UNAVAILABLE, str(error)))


def _distrust(request: Request, site: Site) -> Refusal | None:
    chooses_link = request.evidence.giaddr or Option.SUBNET_SELECTION in request.message.options
    if site.relay.trusted is None or not chooses_link:
        return None
    source = Ip.parse(request.arrival.source[0])
    if any(source in subnet for subnet in site.relay.trusted):
        return None
    return Refusal(Reason.UNTRUSTED_RELAY, f"{source} is not in relay.trusted; add it if it is a relay")


def _may_be_new_rack(request: Request, located: Place | Refusal) -> bool:
    if isinstance(located, Refusal):
        return located.reason is Reason.UNKNOWN_RACK
    info = request.relay_info
    return bool(located.rack is None and info and info.circuit_id and request.firmware)


async def _decline(request: Request, site: Site, place: Place | None, inventory: Inventory) -> Decision:
    for held in await inventory.find(request.mac):
        if held.ip == request.address and held.standing is not Standing.DECLINED:
            done = await inventory.decline(held)
            return Decision(
                site, place, remark=f"the node found {held.ip} in use; {done}; find what is using it"
            )
    message = f"declined {request.address or 'no address'}, which is not its own, so nothing changes"
    return Decision(site, place, refusal=Refusal(Reason.WRONG_ADDRESS, message))


async def _serve(
    request: Request, site: Site, place: Place, held: Sequence[Assignment], inventory: Inventory
) -> Decision:
    current = _current(held, place)
    if place.conflict and (current is None or not _asks_for(request, current.ip)):
        return Decision(site, place, refusal=place.conflict)
    if not (site.leases.enroll or held or request.mac in site.nodes):
        message = f'leases.enroll is off; add [nodes.NAME] with mac = "{request.mac}" to the site file'
        return Decision(site, place, refusal=Refusal(Reason.UNKNOWN_NODE, message))
    remark = _remark(request, held, place, inventory)

    if request.ask is Ask.DISCOVER:
        offer = current.ip if current else _barred_move(held, place, site)
        offer = offer or await inventory.offer(
            request.mac, place, request.address, request.firmware is not None
        )
        if isinstance(offer, Refusal):
            return Decision(site, place, refusal=offer)
        return Decision(site, place, MessageType.OFFER, offer, remark=remark)

    ip = request.address or NO_IP
    if refusal := _misfit(request, held, place):
        return Decision(site, place, refusal=refusal)
    if place.network_of(ip) is None:
        nak = None if request.ask is Ask.INFORM else MessageType.NAK
        return Decision(site, place, nak, refusal=_off_link(ip, held, place))
    if request.ask is not Ask.INFORM:
        refusal = _objection(request, held, current, place, site) or await inventory.commit(
            request.mac, place, ip
        )
        if refusal:
            return Decision(
                site, place, MessageType.NAK if _naks(request, refusal) else None, refusal=refusal
            )
    return Decision(site, place, MessageType.ACK, ip, remark=remark)


def _remark(request: Request, held: Sequence[Assignment], place: Place, inventory: Inventory) -> str | None:
    if place.conflict:
        return f"served despite a rack-conflict: {place.conflict.message}"
    for each in _elsewhere(held, place):
        if each.standing is Standing.PIN:
            return f"it is pinned to {each.ip} in {each.tag}, but is in {place}; move it, or correct its ip"
    giaddr = request.evidence.giaddr
    if holder := inventory.holder(giaddr):
        return f"the relay's address {giaddr} is also given to {holder}; run 'booter release {holder}'"
    return None


def _current(held: Sequence[Assignment], place: Place) -> Assignment | None:
    """The address that the node has in this place; a pin comes before a lease."""
    here = [each for each in held if each.is_usable and place.network_of(each.ip)]
    return max(here, key=lambda each: each.standing is Standing.PIN, default=None)


def _asks_for(request: Request, ip: Ip) -> bool:
    return request.ask is Ask.DISCOVER or request.address == ip


def _elsewhere(held: Sequence[Assignment], place: Place) -> list[Assignment]:
    """What the node left behind in another rack, as opposed to in a subnet that was renumbered."""
    return [
        each
        for each in held
        if each.tag.purpose == place.tag.purpose
        and not place.network_of(each.ip)
        and each.standing is not Standing.DECLINED
        and not (each.standing is Standing.MISFIT and each.tag == place.tag)
    ]


def _barred_move(held: Sequence[Assignment], place: Place, site: Site) -> Refusal | None:
    for old in _elsewhere(held, place):
        if old.standing is Standing.PIN:
            remedy = "change its ip in the site file and run 'booter reload'"
        elif site.leases.on_move is OnMove.REFUSE:
            remedy = f"run 'booter release {old.mac}'"
        else:
            continue
        return Refusal(Reason.MOVED_RACK, f"it has {old.ip} in {old.tag}, but turned up in {place}; {remedy}")
    return None


def _misfit(request: Request, held: Sequence[Assignment], place: Place) -> Refusal | None:
    """The node's own address has left the site file, which may be a slip: that earns no NAK."""
    for each in held:
        if each.ip == request.address and each.standing is Standing.MISFIT and each.tag == place.tag:
            if _current(held, place) or (
                place.network_of(request.evidence.link) and not place.network_of(each.ip)
            ):
                return None  # it has another address, or the link itself shows that the rack was renumbered
            message = (
                f"its address {each.ip} no longer fits the site file; restore the range, or let it ask anew"
            )
            return Refusal(Reason.WRONG_ADDRESS, message)
    return None


def _off_link(ip: Ip, held: Sequence[Assignment], place: Place) -> Refusal:
    for old in _elsewhere(held, place):
        if old.ip == ip:
            return Refusal(
                Reason.MOVED_RACK, f"asked for its old address {ip} of {old.tag}, but is now in {place}"
            )
    return Refusal(Reason.WRONG_SUBNET, f"asked for {ip}, which cannot work in {place}")


def _objection(
    request: Request, held: Sequence[Assignment], current: Assignment | None, place: Place, site: Site
) -> Refusal | None:
    """Why a REQUEST for an address on the right link may not even try for it."""
    ip = request.address
    if current:
        if current.ip == ip:
            return None
        return Refusal(Reason.ADDRESS_TAKEN, f"asked for {ip}, but its address is {current.ip}")
    if request.ask is Ask.SELECT:
        return _barred_move(held, place, site)
    # Only an exchange that began with DISCOVER moves a node: a late renewal must not move it back.
    if others := [each for each in held if each.tag.purpose == place.tag.purpose]:
        return Refusal(Reason.ADDRESS_TAKEN, f"asked for {ip}, but is on record with {others[0].ip}")
    if request.ask is Ask.INIT_REBOOT:  # it may be another server's client, RFC 2131 §4.3.2
        return Refusal(Reason.UNKNOWN_NODE, f"asked to keep {ip}, but has no address here; it will ask anew")
    return None


def _naks(request: Request, refusal: Refusal) -> bool:
    """A NAK makes a node drop its address, so it is sent only on certain knowledge."""
    if refusal.reason is Reason.WRONG_ADDRESS:
        return request.ask is Ask.SELECT
    return refusal.reason is Reason.ADDRESS_TAKEN
