"""The offer, the ACK or the refusal for a client whose place is known."""

from collections.abc import Sequence

from msgspec.structs import replace

from booter.dhcp import claims
from booter.dhcp.boot import boot_client, is_last_heard, is_told_script, lacking_kernel, needs_its_files
from booter.dhcp.decision import Decision
from booter.dhcp.learning import learn_from
from booter.dhcp.request import Ask, Request
from booter.dhcp.seating import Claimant, claimant_of
from booter.dhcp.wire import MessageType
from booter.inventory.protocol import Inventory
from booter.ipxe.firmware import PROBE_MAC
from booter.model.addresses import NO_IP, Ip
from booter.model.nic_tag import ADMIN
from booter.model.place import Assignment, Place, Standing, held_back
from booter.model.refusal import Reason, Refusal
from booter.model.site import Site


async def serve(request: Request, place: Place, held: Sequence[Assignment], inventory: Inventory) -> Decision:
    site = inventory.site
    if isinstance(claimant := claimant_of(request, place, held, inventory), Refusal):
        return Decision(site, place, refusal=claimant)
    current, platform = claims.address_for(request, claimant.held, place), None
    refusal = _unwelcome(request, place, claimant, current, site)
    if request.firmware and place.tag.purpose == ADMIN and site.cnapi is None:
        machine = claimant.machine or inventory.machines.get(request.mac)
        platform = site.next_platform(machine, claimant.node, place.rack)
        if is_told_script(request, site):
            refusal = refusal or lacking_kernel(request.firmware, platform, site)
    decision = Decision(
        site, place, refusal=refusal, remark=claimant.clash, node=claimant.node, platform=platform
    )
    if refusal:
        return decision
    remark = _remark(request, claimant.held, place, inventory)
    if request.ask is not Ask.DISCOVER:
        decision = await _confirm(request, place, claimant, current, decision, inventory)
    elif isinstance(offer := await _offer(request, place, claimant, current, inventory), Refusal):
        decision = replace(decision, refusal=offer)
    else:
        decision = replace(decision, reply=MessageType.OFFER, ip=offer)
    return (
        replace(decision, remark=remark) if remark and not (decision.refusal or decision.remark) else decision
    )


def _unwelcome(
    request: Request, place: Place, claimant: Claimant, current: Assignment | None, site: Site
) -> Refusal | None:
    if place.conflict and (current is None or not claims.asks_for(request, current.ip)):
        return place.conflict
    is_only_a_probe = request.is_probe and request.mac == PROBE_MAC
    if not (site.leases.enroll or claimant.held or claimant.node or is_only_a_probe):
        message = f'leases.enroll is off; add [nodes.NAME] with mac = "{request.mac}" to the site file'
        return Refusal(Reason.UNKNOWN_NODE, message)
    # A new pin moves a node no more than a new lease does.
    return held_back(claimant.held, place, site.topology) if current and not current.was_acked else None


async def _offer(
    request: Request, place: Place, claimant: Claimant, current: Assignment | None, inventory: Inventory
) -> Ip | Refusal:
    site = inventory.site
    offer = current.ip if current else claims.barred_move(claimant.held, place, site)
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


async def _confirm(
    request: Request,
    place: Place,
    claimant: Claimant,
    current: Assignment | None,
    so_far: Decision,
    inventory: Inventory,
) -> Decision:
    site, held, ip = so_far.site, claimant.held, request.address or NO_IP
    if refusal := claims.misfit(request, held, current, place):
        return replace(so_far, refusal=refusal)
    if place.network_of(ip) is None:
        nak = None if request.ask is Ask.INFORM else MessageType.NAK
        return replace(so_far, reply=nak, refusal=claims.off_link(ip, held, place))
    if request.ask is not Ask.INFORM:
        refusal = claims.objection(request, held, current, place, site)
        if claimant.changes_seat and inventory.seats and not refusal:
            so_far = replace(so_far, handover=await inventory.seats.take(request.mac, claimant.seat))
        is_renewal, link = request.ask in (Ask.RENEW, Ask.REBIND), request.evidence.link
        if refusal := refusal or await inventory.commit(
            request.mac, place, ip, is_renewal=is_renewal, link=link
        ):
            nak = MessageType.NAK if claims.earns_nak(request, refusal) else None
            return replace(so_far, reply=nak, refusal=refusal)
        _note_lease(request, site, inventory)
        if (
            site.cnapi is None
            and place.tag.purpose == ADMIN
            and (news := await learn_from(request, place.rack, inventory))
        ):
            so_far = replace(so_far, remark="; ".join(filter(None, [so_far.remark, news])))
    return replace(so_far, reply=MessageType.ACK, ip=ip)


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
