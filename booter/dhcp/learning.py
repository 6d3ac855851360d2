"""What an ACK on an admin network teaches about its machine. Its script's URL tells none of this."""

from contextlib import suppress

from msgspec.structs import replace

from booter.dhcp.request import Request
from booter.inventory.protocol import Inventory, InventoryUnavailable
from booter.model.machine import HOLD, Machine
from booter.model.network import Rack


async def learn_from(request: Request, rack: Rack | None, inventory: Inventory) -> str | None:
    """Returns what the operator should know."""
    machines, mac, firmware = inventory.machines, request.mac, request.firmware
    machine = machines.get(mac)
    if firmware is None:
        if machine.booted() is not machine:
            with suppress(InventoryUnavailable):  # a full disk turns no known node away
                await machines.change(mac, Machine.booted)
        return None
    uuid = (request.machine_id if inventory.site.installers else None) or machine.uuid
    if (firmware.cpu, uuid) == (machine.cpu, machine.uuid):
        return None
    kept = _kept_sibling(machine, uuid, rack, inventory) if uuid and uuid != machine.uuid else None
    hold = HOLD if kept else None
    try:
        await machines.change(
            mac, lambda each: replace(each, cpu=firmware.cpu, uuid=uuid, order=each.order or hold)
        )
    except InventoryUnavailable:
        if kept or firmware.cpu != machine.cpu:
            raise
    if kept is None:
        return None
    return (
        f"it has the firmware UUID of {kept.hostname or kept.mac}, so it is taken for that machine's other "
        f"NIC and kept from the installer; if it is another machine, run 'booter boot {mac} --clear'"
    )


def _kept_sibling(machine: Machine, uuid: str, rack: Rack | None, inventory: Inventory) -> Machine | None:
    """Firmware that one NIC has sent on to the disk tries the next NIC first, and that must not wipe it."""
    site = inventory.site
    node = site.node_of(machine.mac)
    is_accounted_for = machine.order or machine.install or machine.running
    if is_accounted_for or (node and (node.ports or site.roll.is_declared(machine.mac))):
        return None
    if site.platform_name(node, rack) not in site.installers:
        return None
    for other in inventory.machines.with_uuid(uuid):
        if other.install or site.next_platform(other, site.node_of(other.mac), rack) not in site.installers:
            return other
    return None
