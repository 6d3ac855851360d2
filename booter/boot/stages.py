"""What a node is meant to fetch, and which stage of its boot a file is."""

from enum import StrEnum

from msgspec import Struct

from booter.inventory.protocol import Inventory
from booter.ipxe import triton_paths
from booter.ipxe.loaders import LOADER_NAMES
from booter.ipxe.script import is_url, own_path
from booter.journal.event import Stage
from booter.model.addresses import Mac
from booter.model.network import Rack
from booter.model.platform import LOCAL_PLATFORM, USUAL_CPU
from booter.model.site import Site
from booter.pxe.urls import file_owner, script_owner


class Images(Struct, frozen=True):
    """Paths under root, or another server's URLs."""

    kernels: tuple[str, ...] = ()  # any one of them
    initrds: tuple[str, ...] = ()


class NextFetch(StrEnum):
    """What a node should do after a file."""

    KERNEL = "kernel"
    INITRD = "initrd"
    DISK = "disk"
    ELSEWHERE = "elsewhere"  # fetch from another server
    NOTHING = "nothing"


def platform_of(mac: Mac, rack: Rack | None, inventory: Inventory) -> str | None:
    """What it boots next."""
    if boot := inventory.boots.summaries.get(mac) if inventory.boots else None:
        return boot.platform
    return inventory.site.next_platform(inventory.machines.get(mac), inventory.site.node_of(mac), rack)


def platform_images(name: str | None, site: Site, cpu: str = USUAL_CPU) -> Images:
    if name is None:
        return Images()
    if site.cnapi:
        illumos, linux = (triton_paths.images(name, is_linux) for is_linux in (False, True))
        return Images((illumos.kernel, linux.kernel), (illumos.ramdisk, linux.ramdisk))
    if (platform := site.platforms.get(name)) and (kernel := platform.kernels.get(cpu)):
        return Images((own_path(kernel.image, site),), tuple(own_path(each, site) for each in kernel.initrd))
    return Images()


def step_of(
    path: str, mac: Mac, rack: Rack | None, inventory: Inventory
) -> tuple[Stage | None, NextFetch | None]:
    """The journal keeps both, since the platform may be another when someone asks."""
    if path in LOADER_NAMES.values() or (inventory.boots and path == triton_paths.GRUB_LOADER):
        return Stage.LOADER, None
    site, machine = inventory.site, inventory.machines.get(mac)
    if (file := file_owner(path)) and site.primary_mac(file[0]) == mac:
        return Stage.FILE, NextFetch.NOTHING
    platform = machine.running or platform_of(mac, rack, inventory)
    images, owner = platform_images(platform, site, machine.cpu), script_owner(path)
    is_own = owner is not None and site.macs_of(owner)[0] == machine.mac
    if is_own or path in (triton_paths.ipxe_script(mac), triton_paths.grub_menu(mac)):
        is_local = platform == LOCAL_PLATFORM
        return Stage.SCRIPT, NextFetch.DISK if is_local else _sequel(NextFetch.KERNEL, images.kernels, site)
    if path in images.kernels:
        return Stage.KERNEL, _sequel(NextFetch.INITRD, images.initrds, site)
    if path in (initrds := images.initrds):
        is_last = site.cnapi or path == initrds[-1]  # Triton's are alternatives
        return Stage.INITRD, _sequel(
            NextFetch.INITRD, () if is_last else initrds[initrds.index(path) + 1 :], site
        )
    return None, None


def _sequel(kind: NextFetch, upcoming: tuple[str, ...], site: Site) -> NextFetch:
    if not upcoming:
        return NextFetch.NOTHING
    if is_url(upcoming[0]) or (site.cnapi and site.cnapi.ipxe_http and not site.server.http):
        return NextFetch.ELSEWHERE
    return kind
