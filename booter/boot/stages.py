"""What a node is meant to fetch, and which stage of its boot a file is."""

from enum import StrEnum

from booter.inventory.protocol import Inventory
from booter.ipxe.script import is_url
from booter.journal.event import Stage
from booter.model.addresses import Mac
from booter.model.network import Rack
from booter.model.platform import LOCAL_PLATFORM
from booter.pxe.source import Images
from booter.pxe.urls import file_owner


class NextFetch(StrEnum):
    """What a node should do after a file."""

    KERNEL = "kernel"
    INITRD = "initrd"
    DISK = "disk"
    ELSEWHERE = "elsewhere"  # It fetches from another server.
    NOTHING = "nothing"


def step_of(
    path: str, mac: Mac, rack: Rack | None, inventory: Inventory
) -> tuple[Stage | None, NextFetch | None]:
    """Returns the stage that a file is for a node, and what the node should fetch after it.

    The journal keeps both, since the platform may be another by the time that someone asks.
    """
    boots = inventory.boots
    if path in boots.loaders:
        return Stage.LOADER, None
    if (file := file_owner(path)) and inventory.nodes.primary_mac(file[0]) == mac:
        return Stage.FILE, NextFetch.NOTHING
    machine = inventory.machines.get(mac)
    platform = machine.running or boots.platform_of(mac, rack)
    images = boots.images(platform, machine.cpu) if platform else Images()

    def then(kind: NextFetch, upcoming: tuple[str, ...]) -> NextFetch:
        if not upcoming:
            return NextFetch.NOTHING
        return NextFetch.ELSEWHERE if images.are_elsewhere or is_url(upcoming[0]) else kind

    if boots.is_script_of(mac, path):
        is_local = platform == LOCAL_PLATFORM
        return Stage.SCRIPT, NextFetch.DISK if is_local else then(NextFetch.KERNEL, images.kernels)
    if path in images.kernels:
        return Stage.KERNEL, then(NextFetch.INITRD, images.initrds)
    if path in (initrds := images.initrds):
        is_last = images.are_paired or path == initrds[-1]
        return Stage.INITRD, then(NextFetch.INITRD, () if is_last else initrds[initrds.index(path) + 1 :])
    return None, None
