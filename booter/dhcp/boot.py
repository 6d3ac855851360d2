"""What a reply tells a client to boot."""

from msgspec import Struct

from booter.dhcp.request import Request
from booter.dhcp.wire import Option
from booter.ipxe.firmware import HTTP_CLASS, IPXE_REPLY_OPTIONS, Client
from booter.ipxe.loaders import LOADER_NAMES, PACKAGED, missing_loader_advice
from booter.ipxe.script import script_path
from booter.model.nic_tag import ADMIN
from booter.model.place import Place
from booter.model.site import Site


class Boot(Struct, frozen=True):
    file: str | None = None
    options: dict[int, bytes] = {}
    warning: str | None = None


NO_BOOT = Boot()


def boot_for(request: Request, place: Place, site: Site) -> Boot:
    firmware = request.firmware
    if firmware is None or place.tag.purpose != ADMIN:
        return NO_BOOT
    if site.platform_name(request.mac, place.rack) is None:
        return Boot(warning="this node has no platform to boot; set boot.platform in the site file")
    if firmware.client is Client.IPXE:
        return Boot(f"{site.server.url}/{script_path(request.mac)}", {Option.IPXE: IPXE_REPLY_OPTIONS})

    arch = firmware.arch
    if arch is None:
        return Boot(warning=f"booter has no loader for architecture {firmware.arch_code} (option 93)")
    warning = None if arch in site.loaders_found else missing_loader_advice(arch)
    # A packaged loader is named even so: once it is installed it is served, with no reload.
    if warning and arch not in PACKAGED:
        return Boot(warning=warning)
    if firmware.client is Client.UEFI_HTTP:  # which ignores an offer without its class
        return Boot(f"{site.server.url}/{LOADER_NAMES[arch]}", {Option.VENDOR_CLASS: HTTP_CLASS}, warning)
    # No option 60 for PXE: with it, EDK2 goes on to ask port 4011, and stalls.
    return Boot(LOADER_NAMES[arch], warning=warning)
