"""The machines that a request names, or that are in its rack, and the consent to harm those in service."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from booter.inventory.orders import Selection
from booter.inventory.protocol import Inventory
from booter.journal.journal import Journal
from booter.model.addresses import Mac, parse_mac
from booter.model.lookup import natural_order
from booter.model.network import Rack
from booter.model.refusal import BadRequest, NotFound, Reason
from booter.web.api_protocol import Failure
from booter.web.names import mac_of
from booter.web.racks import known_rack
from booter.web.views import machines_in


class Whom(Struct, forbid_unknown_fields=True, kw_only=True):
    """The part of a body that says which machines are meant."""

    nodes: list[str] = []
    rack: str | None = None


class Consent(Whom, kw_only=True):
    yes: bool = False
    confirmed: list[str] = []  # The MACs that the operator has been asked about, in place of `yes`.

    def covers(self, at_risk: Sequence[Mac]) -> bool:
        try:
            return self.yes or set(at_risk) <= set(map(parse_mac, self.confirmed))
        except ValueError as error:
            raise BadRequest(f"confirmed: {error}") from error


async def select(whom: Whom, inventory: Inventory, journal: Journal) -> Callable[[], Selection]:
    """Looks the names up. What it returns reads the machines as they are then, for a plan to rest on."""
    if inventory.site.cnapi:
        raise Failure(
            409, Reason.UNSAFE_WITH_NAPI, "with [cnapi], CNAPI says what a node boots; set it there"
        )
    if bool(whom.nodes) == (whom.rack is not None):
        raise BadRequest("give a node or a rack, and not both")
    rack = None if whom.rack is None else known_rack(whom.rack, inventory)
    macs = (
        await machines_in(rack, inventory)
        if rack
        else [await _known(name, inventory, journal) for name in whom.nodes]
    )

    def now() -> Selection:
        machines = map(inventory.machines.get, [*macs, *(_arrivals(rack, inventory) if rack else ())])
        by_mac = {machine.mac: machine for machine in machines}
        order = sorted(by_mac, key=lambda mac: _by_name(mac, inventory)) if rack else by_mac
        return Selection({mac: by_mac[mac] for mac in order}, rack)

    return now


def _arrivals(rack: Rack, inventory: Inventory) -> list[Mac]:
    """Finds those that have come since the rack was listed, and those that have an order but no address."""
    machines, guests = inventory.machines, inventory.pools.guests()
    return [
        mac
        for mac in machines.last_heard_in(rack)
        if (inventory.known(mac) or machines.get(mac).install_order)
        and not (mac in guests and guests[mac].host)
    ]


def _by_name(mac: Mac, inventory: Inventory) -> tuple[str, Mac]:
    node = inventory.site.node_of(mac)
    return natural_order(node.hostname if node else None), mac


async def _known(name: str, inventory: Inventory, journal: Journal) -> Mac:
    mac = inventory.site.macs_of(mac_of(name, inventory))[0]
    # It is always looked up, since an address in NAPI is what shows an unheard server to be in service.
    is_known = await inventory.find(mac) or inventory.site.node_of(mac) or journal.progress(mac)
    if not is_known and inventory.machines.get(mac).is_blank:
        raise NotFound(
            Reason.UNKNOWN_NODE, f"{mac} is not declared and has not been heard; see 'booter nodes'"
        )
    return mac
