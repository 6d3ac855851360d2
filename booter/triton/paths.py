"""Where sdc-booter keeps a node's files and Triton its platforms, relative to root."""

import re
from typing import NamedTuple

from booter.model.addresses import Mac

NODE_CONFIG = "extra/joysetup/node.config"
NETWORKING = "networking.json"
POOL_CACHE = "admin_network_pool.json"

NODE_CACHE = re.compile(r"((?:[0-9a-f]{2}:){5}[0-9a-f]{2})\.json", re.IGNORECASE)
_SCRIPT = re.compile(r"(?:boot\.ipxe|menu\.lst)\.01([0-9A-F]{12})")
_BOOTFS = re.compile(r"bootfs/([0-9a-f]{12})/.+", re.DOTALL)


class PlatformImages(NamedTuple):
    kernel: str
    ramdisk: str


def images(platform: str, is_linux: bool) -> PlatformImages:
    base = f"os/{platform}/platform"
    if is_linux:
        return PlatformImages(f"{base}/x86_64/vmlinuz", f"{base}/x86_64/initrd")
    return PlatformImages(f"{base}/i86pc/kernel/amd64/unix", f"{base}/i86pc/amd64/boot_archive")


def linux_root_image(platform: str) -> str:
    return f"os/{platform}/platform/x86_64/filesystem.squashfs"


def ipxe_script(mac: Mac) -> str:
    return f"boot.ipxe.01{mac.replace(':', '').upper()}"


def grub_menu(mac: Mac) -> str:
    return f"menu.lst.01{mac.replace(':', '').upper()}"


def bootfs_dir(mac: Mac) -> str:
    return f"bootfs/{mac.replace(':', '')}"


def is_script(path: str) -> bool:
    return _SCRIPT.fullmatch(path) is not None


def owner(path: str) -> Mac | None:
    """Returns the node whose script or bootfs file this is."""
    match = _SCRIPT.fullmatch(path) or _BOOTFS.fullmatch(path)
    return Mac(bytes.fromhex(match[1]).hex(":")) if match else None
