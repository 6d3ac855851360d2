"""What an ACK on an admin network teaches about its machine. No I/O."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from booter.inventory.protocol import Machines
from booter.model.awaited import Awaited
from booter.model.machine import InstallOrder, Location, Machine, Service, State
from booter.model.network import Rack
from booter.model.node import Node
from booter.model.platform import LOCAL_PLATFORM
from booter.model.sighting import Sighting
from booter.model.site import Site


class Lesson(Struct, frozen=True):
    machine: Machine
    records: Sequence[Machine | Awaited] = ()  # Nothing, if the request tells nothing new.
    remark: str | None = None  # What the operator should know.


def learn_from(
    sighting: Sighting, machine: Machine, node: Node | None, machines: Machines, site: Site
) -> Lesson:
    """Returns the machine as it is once this request is ACKed."""
    if sighting.is_probe:
        return Lesson(machine, [] if machine.id else [machine.with_id()])
    after, rack, remark = _located(machine, sighting), sighting.rack, None
    if after.is_restored:
        after = replace(after, is_restored=False)
    grounds: list[Awaited] = []
    if sighting.cpu is None:
        standing = site.next_platform(after, node, rack) if after.running else None
        after = after.heard_from_system(standing, machines.clock())
    else:
        after = after.heard_from_firmware(sighting.cpu, sighting.uuid)
        if other := _machine_in_service_with(after, node, machines, site):
            after = after.taken_for(other)
            remark = (
                f"it has the firmware UUID of {other.hostname or other.mac}, so it is taken for another "
                f"NIC of that machine, which is in service; if it is not, run 'booter mark {after.mac} new'"
            )
        is_arrival = machine.location is None or machine.location.rack != sighting.location.rack
        order = order_of_rack(after, node, rack, machines, site) if rack and is_arrival else None
        if rack and order and not sighting.is_guest:
            after = after.ordered(order)
            # Writing the rack's order again makes this commit conflict with one that takes it back.
            grounds.append(machines.awaited_in(rack))
        if not after.service and not after.install_order and site.platform_name(node, rack) == LOCAL_PLATFORM:
            after = after.in_service(Service.LOCAL)
    if after.install_order is None and machine.state is State.ORDERED and remark is None:
        remark = f"its install order is void, since {_why_void(after)}; see 'booter explain {after.mac}'"
    is_news = after.id is None or after != machine
    return Lesson(after, [after, *grounds] if is_news else [], remark)


def may_be_nic_of(machine: Machine, machines: Machines, before: float) -> Machine | None:
    """Returns a machine that has this one's UUID and was in service before that time, on whatever port.

    On unrelated ports that is not reason enough to call the two one machine, but it is to keep a rack's
    order, which names neither, from this one.
    """
    if machine.is_marked_new:
        return None
    for other in machines.same_uuid(machine):
        is_just_installed = other.install is not None and other.install.at > before
        if other.service and not is_just_installed:
            return other
    return None


def _located(machine: Machine, sighting: Sighting) -> Machine:
    """A renewal passes no relay, and both switches of a pair may relay one request, so little is a move."""
    old, new = machine.location, sighting.location
    is_same_port = old is not None and old.rack == new.rack and new.port in (None, old.port)
    return machine if is_same_port else replace(machine, location=new)


def _machine_in_service_with(
    machine: Machine, node: Node | None, machines: Machines, site: Site
) -> Machine | None:
    """Firmware that one NIC has sent on to the disk tries the next NIC first, and that must not wipe it."""
    if machine.uuid is None or machine.is_marked_new or not machine.is_untouched:
        return None
    for other in machines.same_uuid(machine):
        is_related = (other.location or Location()).is_related_to(machine.location or Location())
        are_two_nodes = _is_declared(node, site) and _is_declared(site.node_of(other.mac), site)
        if other.service and is_related and not are_two_nodes:
            return other
    return None


def _is_declared(node: Node | None, site: Site) -> bool:
    return node is not None and (bool(node.ports) or site.roll.is_declared(node.mac))


def order_of_rack(
    machine: Machine, node: Node | None, rack: Rack, machines: Machines, site: Site
) -> InstallOrder | None:
    """Returns the order that a new machine gets by arriving in a rack whose order covers later arrivals."""
    order = machines.awaited_in(rack).live_order(machines.clock())
    if order is None or machine.state is not State.NEW or machine.is_locked or machine.is_spared:
        return None
    if machine.boot_order and not machine.boot_order.once:
        return None
    if site.is_kept_on_disk(node, rack):
        return None
    if may_be_nic_of(machine, machines, before=order.given_at):
        return None
    platform = order.platform or site.installer_for(node, rack)
    return replace(order, platform=platform) if platform else None


def _why_void(machine: Machine) -> str:
    return "a system is running on it" if machine.service else "its NIC is in another machine now"
