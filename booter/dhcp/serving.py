"""The offer, the ACK or the refusal for a client whose place is known."""

from collections.abc import Sequence

from msgspec.structs import replace

from booter.dhcp import policy
from booter.dhcp.boot_file import boot_client, is_last_heard, is_told_script, lacking_kernel, needs_its_files
from booter.dhcp.decision import Decision
from booter.dhcp.identify import Candidate, identify
from booter.dhcp.request import Request, RequestKind
from booter.dhcp.wire import MessageType
from booter.inventory.arrivals import learn_from
from booter.inventory.protocol import Inventory, LeaseRequest
from booter.model.addresses import NO_IP, Ip
from booter.model.lease import AddressState, Assignment, ClientLink, held_back, moved_rack
from booter.model.nic_tag import ADMIN
from booter.model.refusal import Reason, Refusal
from booter.model.sighting import Sighting
from booter.model.site import Site
from booter.pxe.firmware import PROBE_MAC
from booter.relay82.ports import location_of


async def serve(
    request: Request, place: ClientLink, held: Sequence[Assignment], inventory: Inventory
) -> Decision:
    site = inventory.site
    if isinstance(candidate := await identify(request, place, held, inventory), Refusal):
        return Decision(site, place, refusal=candidate)
    current, platform = policy.address_for(request, candidate.assigned, place), None
    refusal = _unwelcome(request, place, candidate, current, site)
    if request.firmware and place.tag.purpose == ADMIN and site.cnapi is None:
        platform = _next_platform(request, place, candidate, inventory)
        if is_told_script(request, site):
            refusal = refusal or lacking_kernel(request.firmware, platform, site)
    decision = Decision(
        site,
        place,
        refusal=refusal,
        remark=candidate.clash,
        node=candidate.node,
        platform=platform,
        is_clash=candidate.clash is not None,
    )
    if refusal:
        return decision
    remark = _remark(request, candidate.assigned, place, inventory)
    if request.kind is not RequestKind.DISCOVER:
        decision = await _confirm(request, place, candidate, current, decision, inventory)
    elif isinstance(offer := await _offer(request, place, candidate, current, inventory), Refusal):
        decision = replace(decision, refusal=offer)
    else:
        decision = replace(decision, reply=MessageType.OFFER, ip=offer)
    return (
        replace(decision, remark=remark) if remark and not (decision.refusal or decision.remark) else decision
    )


def _sighting(request: Request, place: ClientLink, candidate: Candidate, inventory: Inventory) -> Sighting:
    location, firmware = location_of(request.evidence, place.rack), request.firmware
    if firmware is None:
        return Sighting(place.rack, location, None, is_probe=request.is_from_probe, change=candidate.change)
    guest = inventory.ipam.guests().get(request.mac)
    return Sighting(
        place.rack,
        location,
        firmware.cpu,
        request.machine_id,
        is_probe=request.is_from_probe,
        is_guest=bool(guest and guest.host),
        may_replace=candidate.may_replace,
        change=candidate.change,
    )


def _next_platform(
    request: Request, place: ClientLink, candidate: Candidate, inventory: Inventory
) -> str | None:
    """Returns what the machine boots once it is ACKed, which may bring it under its rack's order."""
    site, machines = inventory.site, inventory.machines
    machine = candidate.machine or machines.get(request.mac)
    if site.installers:
        sighting = _sighting(request, place, candidate, inventory)
        machine = learn_from(sighting, machine, candidate.node, machines, site).machine
    return site.next_platform(machine, candidate.node, place.rack)


def _unwelcome(
    request: Request, place: ClientLink, candidate: Candidate, current: Assignment | None, site: Site
) -> Refusal | None:
    if place.conflict and (current is None or not policy.asks_for(request, current.ip)):
        return place.conflict
    if (
        request.is_from_probe
        and not request.is_probe
        and (away := policy.left_elsewhere(candidate.assigned, place))
    ):
        return moved_rack(away[0], place, "'booter probe --lease' moves no node, so probe with another MAC")
    is_only_a_probe = request.is_probe and request.mac == PROBE_MAC
    if not (site.leases.enroll or candidate.assigned or candidate.node or is_only_a_probe):
        message = f'leases.enroll is off; add [nodes.NAME] with mac = "{request.mac}" to the site file'
        return Refusal(Reason.UNKNOWN_NODE, message)
    # A new pin moves a node no more than a new lease does.
    return held_back(candidate.assigned, place, site.topology) if current and not current.was_acked else None


async def _offer(
    request: Request,
    place: ClientLink,
    candidate: Candidate,
    current: Assignment | None,
    inventory: Inventory,
) -> Ip | Refusal:
    site = inventory.site
    offer = current.ip if current else policy.barred_move(candidate.assigned, place, site)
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
    place: ClientLink,
    candidate: Candidate,
    current: Assignment | None,
    so_far: Decision,
    inventory: Inventory,
) -> Decision:
    site, held, ip = so_far.site, candidate.assigned, request.address or NO_IP
    if refusal := policy.misfit(request, held, current, place):
        return replace(so_far, refusal=refusal)
    if place.network_of(ip) is None:
        nak = None if request.kind is RequestKind.INFORM else MessageType.NAK
        return replace(so_far, reply=nak, refusal=policy.off_link(ip, held, place))
    if request.kind is RequestKind.INFORM:
        return replace(so_far, reply=MessageType.ACK, ip=ip)
    keeps_machines = site.cnapi is None and place.tag.purpose == ADMIN
    sighting = _sighting(request, place, candidate, inventory) if keeps_machines else None
    is_renewal = request.kind in (RequestKind.RENEW, RequestKind.REBIND)
    outcome = policy.objection(request, held, current, place, site) or await inventory.commit(
        LeaseRequest(request.mac, place, ip, request.evidence.link, is_renewal, sighting)
    )
    if isinstance(outcome, Refusal):
        nak = MessageType.NAK if policy.earns_nak(request, outcome) else None
        return replace(so_far, reply=nak, refusal=outcome)
    _note_lease(request, site, inventory)
    remark = "; ".join(filter(None, [so_far.remark, outcome.remark])) or None
    return replace(so_far, reply=MessageType.ACK, ip=ip, remark=remark, replacement=outcome.replacement)


def _note_lease(request: Request, site: Site, inventory: Inventory) -> None:
    mac = request.mac
    if is_last_heard(request, site):
        inventory.end_boot(mac)
    elif inventory.boots and needs_its_files(request, site):
        inventory.boots.leased(mac, names_script=is_told_script(request, site))


def _remark(
    request: Request, held: Sequence[Assignment], place: ClientLink, inventory: Inventory
) -> str | None:
    if place.conflict:
        return f"served despite a rack-conflict: {place.conflict.message}"
    for each in policy.left_elsewhere(held, place):
        if each.state is AddressState.PIN:
            return f"it is pinned to {each.ip} in {each.tag}, but is in {place}; move it, or correct its ip"
    giaddr = request.evidence.giaddr
    if holder := inventory.holder(giaddr):
        return f"the relay's address {giaddr} is also given to {holder}; run 'booter release {holder}'"
    return None
