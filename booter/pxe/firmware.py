"""Tells from a request's options what kind of boot client sent it."""

import re
from enum import IntEnum, StrEnum
from functools import lru_cache

from msgspec import Struct

from booter.model.platform import USUAL_CPU
from booter.model.site import Arch


class BootClient(StrEnum):
    PXE = "pxe"  # It fetches a loader by TFTP.
    UEFI_HTTP = "uefi-http"  # It fetches a loader by HTTP.
    IPXE = "ipxe"  # It fetches a script by HTTP.


class IpxeOption(IntEnum):
    """Sub-options of option 175, from iPXE's dhcp.h and features.h."""

    HAS_HTTP = 19
    NO_PROXY_DHCP = 176


HTTP_CLASS = b"HTTPClient"
PROBE = "booter-probe"  # `booter probe` sends this as a user class, a TFTP option or a user agent.
PROBE_MAC = "02:70:72:6f:62:65"  # It is locally administered, and spells "probe" in ASCII.

# Spares iPXE a wait of some seconds for ProxyDHCP offers that will not come.
IPXE_REPLY_OPTIONS = bytes([IpxeOption.NO_PROXY_DHCP, 1, 1, 255])

# Option 93. RFC 4578's table has 7 and 9 swapped against what firmware sends; both mean x86-64.
_ARCHITECTURES = {
    0: Arch.BIOS,
    6: Arch.IA32,
    7: Arch.X86_64,
    9: Arch.X86_64,
    11: Arch.ARM64,
    15: Arch.IA32,
    16: Arch.X86_64,
    19: Arch.ARM64,
}
_HTTP_BOOT_CODES = (15, 16, 19)
_ARCH_IN_CLASS = re.compile(rb":Arch:(\d{5})")


class Firmware(Struct, frozen=True):
    client: BootClient
    arch_code: int
    is_ipxe: bool = False  # This is also true of an iPXE without HTTP, which counts as PXE.

    @property
    def arch(self) -> Arch | None:
        return _ARCHITECTURES.get(self.arch_code)

    @property
    def cpu(self) -> str:
        """What a kernel must be built for."""
        arch = self.arch
        return USUAL_CPU if arch is Arch.BIOS else arch.value if arch else f"architecture {self.arch_code}"


@lru_cache(maxsize=256)  # A site has few kinds of firmware.
def identify(
    vendor_class: bytes, user_class: bytes, architectures: bytes, ipxe_options: bytes | None
) -> Firmware | None:
    """Returns a client's firmware, or None if it is not booting from the network."""
    if len(architectures) >= 2:  # The option is a list (RFC 4578 §2.1).
        codes = [int.from_bytes(architectures[at : at + 2]) for at in range(0, len(architectures) - 1, 2)]
        code = next((listed for listed in codes if listed in _ARCHITECTURES), codes[0])
    else:
        in_class = _ARCH_IN_CLASS.search(vendor_class)
        code = int(in_class[1]) if in_class else 0

    if ipxe_options is not None:
        return Firmware(BootClient.IPXE if _has_http(ipxe_options) else BootClient.PXE, code, is_ipxe=True)
    if user_class and b"iPXE" in user_classes(user_class):
        return Firmware(BootClient.IPXE, code, is_ipxe=True)
    if vendor_class.startswith(HTTP_CLASS) or code in _HTTP_BOOT_CODES:
        return Firmware(BootClient.UEFI_HTTP, code)
    if vendor_class.startswith(b"PXEClient"):
        return Firmware(BootClient.PXE, code)
    return None


def user_classes(option: bytes) -> list[bytes]:
    """Splits option 77. RFC 3004 puts a length before each class, but iPXE and Windows send one bare."""
    classes, at = [option.rstrip(b"\0")], 0
    while at < len(option) and (end := at + 1 + option[at]) <= len(option):
        classes.append(option[at + 1 : end].rstrip(b"\0"))
        at = end
    return classes


def _has_http(options: bytes) -> bool:
    at = 0
    while at + 1 < len(options):
        if options[at] == IpxeOption.HAS_HTTP:
            return True
        at += 2 + options[at + 1] if options[at] else 1
    return False
