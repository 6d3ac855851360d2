"""What to answer to a request. docs/dhcp.md gives these rules in prose."""

from msgspec.structs import replace

from booter.dhcp.boot_file import needs_its_files
from booter.dhcp.decision import Decision
from booter.dhcp.request import Request, RequestKind
from booter.dhcp.serving import serve
from booter.dhcp.wire import Option
from booter.inventory.protocol import Inventory
from booter.model.addresses import Ip
from booter.model.lease import AddressState, ClientLink
from booter.model.nic_tag import ADMIN
from booter.model.refusal import Reason, Refusal
from booter.model.site import Site
from booter.relay82.locate import locate
from booter.store.errors import MAX_TRIES, InventoryUnavailable, WriteConflict

# What another head node may just have made untrue.
_BY_THE_STORE = (Reason.ADDRESS_TAKEN, Reason.UNKNOWN_NODE, Reason.POOL_EXHAUSTED)


async def decide(request: Request, inventory: Inventory) -> Decision:
    decision = await _decide(request, inventory)
    if not (inventory.heads and (refusal := decision.refusal)):
        return decision
    if refusal.reason not in (*_BY_THE_STORE, Reason.MOVED_RACK):
        return decision
    try:
        await inventory.catch_up()
    except InventoryUnavailable as error:
        if refusal.reason is Reason.MOVED_RACK:  # a NAK for that rests on the link alone
            return decision
        return replace(decision, reply=None, refusal=Refusal(Reason.INVENTORY_UNAVAILABLE, str(error)))
    return await _decide(request, inventory)


async def _decide(request: Request, inventory: Inventory, tries: int = MAX_TRIES) -> Decision:
    site, place = inventory.site, None
    if refusal := _distrust(request, site):
        return Decision(site, refusal=refusal)
    if inventory.boots and request.kind is RequestKind.DISCOVER and needs_its_files(request, site):
        inventory.boots.begin(request.mac)
    try:
        located = locate(request.evidence, site)
        if _may_be_new_rack(request, located):
            await inventory.look_again(request.mac, is_last_chance=isinstance(located, ClientLink))
            site = inventory.site
            located = locate(request.evidence, site)
        place = located if isinstance(located, ClientLink) else None
        if not request.is_probe:
            _keep_relay_out(request, inventory)

        our_ids = (None, site.server.address, request.our_alias)
        if request.kind is not RequestKind.DISCOVER and request.server_id not in our_ids:
            if inventory.heads and request.server_id in inventory.heads.peers:
                return Decision(site, place, peer=request.server_id)  # our offer stays: it is the same
            if place:
                inventory.withdraw_offer(request.mac, place)
            message = f"the client is talking to the DHCP server at {request.server_id}"
            return Decision(site, place, refusal=Refusal(Reason.OTHER_SERVER, message))
        if (
            request.kind is RequestKind.RELEASE
        ):  # the address stays: many nodes go on to configure it statically
            return Decision(site, place)
        if request.kind is RequestKind.DECLINE:
            return await _decline(request, site, place, inventory)
        if isinstance(located, Refusal):
            return Decision(site, refusal=located)
        await _check_restored(request, located, inventory)
        held = await inventory.find(request.mac)
        if inventory.site is not site:  # a reload came in between
            return await _decide(request, inventory, tries)
        return await serve(request, located, held, inventory)
    except InventoryUnavailable as error:
        if isinstance(error, WriteConflict) and tries > 1:
            return await _decide(request, inventory, tries - 1)
        return Decision(site, place, refusal=Refusal(Reason.INVENTORY_UNAVAILABLE, str(error)))


async def _check_restored(request: Request, place: ClientLink, inventory: Inventory) -> None:
    if inventory.identities is None or request.is_from_probe or place.tag.purpose != ADMIN:
        return
    if request.firmware and request.kind is RequestKind.DISCOVER:
        await inventory.identities.check_restored(request.mac, None)
    elif (
        request.kind in (RequestKind.RENEW, RequestKind.REBIND)
        and request.address
        and place.network_of(request.address)
    ):
        await inventory.identities.check_restored(request.mac, request.address)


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
    inventory.exclude(giaddr or request.arrival.local)
    if giaddr and info:  # a relay that speaks from a loopback names its address on the link here
        for ip in (info.link_selection, info.server_id_override):
            if ip:
                inventory.exclude(ip)


def _may_be_new_rack(request: Request, located: ClientLink | Refusal) -> bool:
    if isinstance(located, Refusal):
        return located.reason is Reason.UNKNOWN_RACK
    info = request.relay_info
    return bool(located.rack is None and info and info.circuit_id and request.firmware)


async def _decline(request: Request, site: Site, place: ClientLink | None, inventory: Inventory) -> Decision:
    for held in await inventory.find(request.mac):
        if held.ip == request.address and held.state is not AddressState.DECLINED:
            done = await inventory.decline(held)
            return Decision(
                site, place, remark=f"the node found {held.ip} in use; {done}; find what is using it"
            )
    message = f"declined {request.address or 'no address'}, which is not its own, so nothing changes"
    return Decision(site, place, refusal=Refusal(Reason.WRONG_ADDRESS, message))
