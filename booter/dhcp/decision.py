"""What to answer to a request. docs/dhcp.md gives these rules in prose."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from booter.dhcp import claims
from booter.dhcp.boot import boot_client, is_last_heard, is_told_script, lacking_kernel, needs_its_files
from booter.dhcp.learning import learn_from
from booter.dhcp.request import Ask, Request
from booter.dhcp.seating import reseating
from booter.dhcp.wire import MessageType, Option
from booter.inventory.protocol import Inventory, InventoryUnavailable
from booter.ipxe.firmware import PROBE_MAC
from booter.model.addresses import NO_IP, Ip
from booter.model.machine import Handover
from booter.model.nic_tag import ADMIN
from booter.model.node import Node
from booter.model.place import Assignment, Place, Standing, held_back
from booter.model.refusal import Reason, Refusal
from booter.model.site import Site
from booter.relay82.locate import locate


class Decision(Struct, frozen=True):
    site: Site
    place: Place | None = None
    reply: MessageType | None = None  # None is silence
    ip: Ip = NO_IP  # the client's address, for an OFFER or an ACK
    refusal: Refusal | None = None
    remark: str | None = None  # something that the operator should look into
    node: Node | None = None  # which the client is, or will be with its ACK
    platform: str | None = None  # what the site has its firmware boot
    handover: Handover | None = None


async def decide(request: Request, inventory: Inventory) -> Decision:
    site, place = inventory.site, None
    if refusal := _distrust(request, site):
        return Decision(site, refusal=refusal)
    if inventory.boots and request.ask is Ask.DISCOVER and needs_its_files(request, site):
        inventory.boots.begin(request.mac)
    try:
        located = locate(request.evidence, site)
        if _may_be_new_rack(request, located):
            await inventory.look_again(request.mac, is_last_chance=isinstance(located, Place))
            site = inventory.site
            located = locate(request.evidence, site)
        place = located if isinstance(located, Place) else None
        if not request.is_probe:
            _keep_relay_out(request, inventory)

        our_ids = (None, site.server.address, request.our_alias)
        if request.ask is not Ask.DISCOVER and request.server_id not in our_ids:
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


def _keep_relay_out(request: Request, inventory: Inventory) -> None:
    giaddr, info = request.evidence.giaddr, request.relay_info
    inventory.keep_out(giaddr or request.arrival.local)
    if giaddr and info:  # a relay that speaks from a loopback names its address on the link here
        for ip in filter(None, (info.link_selection, info.server_id_override)):
            inventory.keep_out(ip)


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
    if isinstance(change := reseating(request, place, held, inventory), Refusal):
        return Decision(site, place, refusal=change)
    change, clash = (None, change) if isinstance(change, str) else (change, None)
    node, held = (change.node, change.held) if change else (site.node_of(request.mac), held)
    current = claims.current_address(held, place)
    if refusal := _unwelcome(request, site, place, held, current, node):
        return Decision(site, place, refusal=refusal)
    platform = None
    if request.firmware and place.tag.purpose == ADMIN and site.cnapi is None:
        machine = change.machine if change else inventory.machines.get(request.mac)
        platform = site.next_platform(machine, node, place.rack)
        if is_told_script(request, site) and (refusal := lacking_kernel(request.firmware, platform, site)):
            return Decision(site, place, refusal=refusal)
    remark = clash or _remark(request, held, place, inventory)
    served = Decision(site, place, remark=remark, node=node, platform=platform)

    if request.ask is Ask.DISCOVER:
        if isinstance(offer := await _offer(request, site, place, held, current, inventory), Refusal):
            return Decision(site, place, refusal=offer)
        return replace(served, reply=MessageType.OFFER, ip=offer)

    ip, handover = request.address or NO_IP, None
    if refusal := claims.misfit(request, held, current, place):
        return Decision(site, place, refusal=refusal)
    if place.network_of(ip) is None:
        nak = None if request.ask is Ask.INFORM else MessageType.NAK
        return Decision(site, place, nak, refusal=claims.off_link(ip, held, place))
    if request.ask is not Ask.INFORM:
        refusal = claims.objection(request, held, current, place, site)
        if change and inventory.seats and not refusal:
            handover = await inventory.seats.take(request.mac, change.seat)
        if refusal := refusal or await inventory.commit(request.mac, place, ip):
            nak = MessageType.NAK if claims.earns_nak(request, refusal) else None
            return Decision(site, place, nak, refusal=refusal, handover=handover)
        _note_lease(request, site, inventory)
        if site.cnapi is None and place.tag.purpose == ADMIN:
            remark = await learn_from(request, place.rack, inventory) or remark
    return replace(served, reply=MessageType.ACK, ip=ip, remark=remark, handover=handover)


def _unwelcome(
    request: Request,
    site: Site,
    place: Place,
    held: Sequence[Assignment],
    current: Assignment | None,
    node: Node | None,
) -> Refusal | None:
    if place.conflict and (current is None or not claims.asks_for(request, current.ip)):
        return place.conflict
    is_only_a_probe = request.is_probe and request.mac == PROBE_MAC
    if not (site.leases.enroll or held or node or is_only_a_probe):
        message = f'leases.enroll is off; add [nodes.NAME] with mac = "{request.mac}" to the site file'
        return Refusal(Reason.UNKNOWN_NODE, message)
    # A new pin moves a node no more than a new lease does.
    return held_back(held, place, site.topology) if current and not current.was_acked else None


async def _offer(
    request: Request,
    site: Site,
    place: Place,
    held: Sequence[Assignment],
    current: Assignment | None,
    inventory: Inventory,
) -> Ip | Refusal:
    offer = current.ip if current else claims.barred_move(held, place, site)
    offer = offer or (inventory.preview(request.mac, place) if request.is_probe else None)
    offer = offer or await inventory.offer(
        request.mac, place, request.address, boot_client(request, site) is not None
    )
    if isinstance(offer, Refusal):
        if offer.reason is Reason.MOVED_RACK:
            inventory.end_boot(request.mac)  # so that its next try sees what the operator has done
    elif inventory.boots and needs_its_files(request, site):
        await inventory.boots.prepare(request.mac)
    return offer


def _note_lease(request: Request, site: Site, inventory: Inventory) -> None:
    mac = request.mac
    if is_last_heard(request, site):
        inventory.end_boot(mac)
    elif inventory.boots and needs_its_files(request, site):
        inventory.boots.leased(mac, names_script=is_told_script(request, site))


def _remark(request: Request, held: Sequence[Assignment], place: Place, inventory: Inventory) -> str | None:
    if place.conflict:
        return f"served despite a rack-conflict: {place.conflict.message}"
    for each in claims.left_elsewhere(held, place):
        if each.standing is Standing.PIN:
            return f"it is pinned to {each.ip} in {each.tag}, but is in {place}; move it, or correct its ip"
    giaddr = request.evidence.giaddr
    if holder := inventory.holder(giaddr):
        return f"the relay's address {giaddr} is also given to {holder}; run 'booter release {holder}'"
    return None
