"""What a reply tells a client to boot, and the site file's own options for that client."""

from msgspec import Struct

from booter.dhcp.request import Request
from booter.dhcp.wire import Option
from booter.ipxe.loaders import LOADER_NAMES, PACKAGED, missing_loader_advice
from booter.ipxe.script import is_url
from booter.ipxe.triton_paths import GRUB_LOADER, ipxe_script
from booter.model.addresses import Ip
from booter.model.dhcp_options import MAX_BOOT_FILE, CustomOptions, layered
from booter.model.lease import ClientLink
from booter.model.network import Network
from booter.model.nic_tag import ADMIN
from booter.model.node import Node
from booter.model.refusal import Refusal, Trouble
from booter.model.site import Arch, Site
from booter.pxe.firmware import HTTP_CLASS, IPXE_REPLY_OPTIONS, BootClient, Firmware, user_classes
from booter.pxe.placeholders import fill, node_values
from booter.pxe.urls import script_path, sheet_path

MAX_USER_CLASSES = 8  # of one request: each is tried against every class


class ResolvedOptions(Struct, frozen=True):
    options: dict[int, bytes | None] = {}  # None leaves out one that booter would send
    boot_file: str | None = None
    is_for_firmware: bool = False  # a class or the node has named the boot file, not its whole network


NO_OPTIONS = ResolvedOptions()


def options_for(request: Request, node: Node | None, ip: Ip, network: Network, site: Site) -> ResolvedOptions:
    if not (site.classes or network.extras or (node and node.extras)):
        return NO_OPTIONS
    own = layered(node.extras if node else None, *_of_classes(request, network, site))
    if (extras := layered(own, network.extras)) is None:
        return NO_OPTIONS
    values = node_values(site, request.mac, node.hostname if node else None, ip, network)
    return ResolvedOptions(
        {
            code: fill(value, values).encode() if isinstance(value, str) else value
            for code, value in extras.options.items()
        },
        extras.boot_file and fill(extras.boot_file, values),
        is_for_firmware=bool(own and own.boot_file),
    )


def _of_classes(request: Request, network: Network, site: Site) -> list[CustomOptions]:
    if not site.classes:
        return []
    options = request.message.options
    vendor = options.get(Option.VENDOR_CLASS, b"").rstrip(b"\0").decode(errors="replace")
    listed = user_classes(options[Option.USER_CLASS]) if Option.USER_CLASS in options else []
    users = [each.decode(errors="replace") for each in listed[:MAX_USER_CLASSES]]
    return [
        each.extras for each in site.classes if each.matches(vendor, users, request.mac, network.tag.purpose)
    ]


class Boot(Struct, frozen=True):
    file: str | None = None
    options: dict[int, bytes] = {}
    warning: str | None = None
    is_given: bool = False  # the file is the site file's boot_file, and booter does not follow that boot
    fix: str | None = None  # the part of the warning that says what to do


NO_BOOT = Boot()
_NO_PLATFORM = Trouble("this node has no platform to boot", "set boot.platform in the site file")

_ILLUMOS_CLASS = b"SUNW"


def boot_client(request: Request, site: Site) -> Firmware | None:
    """sdc-booter also takes illumos for firmware and, when told to, any client at all."""
    if request.firmware or site.cnapi is None:
        return request.firmware
    options = request.message.options
    if site.cnapi.allow_missing_class_id or options.get(Option.VENDOR_CLASS, b"").startswith(_ILLUMOS_CLASS):
        return Firmware(BootClient.PXE, int.from_bytes(options.get(Option.CLIENT_ARCH, b"")[:2]))
    return None


def needs_its_files(request: Request, site: Site) -> bool:
    """A client that may only be a running system gets them unasked only if it could not ask later."""
    client = boot_client(request, site) if site.server.shares_root else request.firmware
    return client is not None and not request.is_probe


def is_told_script(request: Request, site: Site) -> bool:
    return request.firmware is not None and _gets_script(request.firmware, site)


def is_last_heard(request: Request, site: Site) -> bool:
    """True of the exchange after which a node fetches its script from another server than booter."""
    firmware = request.firmware
    if site.server.tftp or site.cnapi is None:
        return False
    return firmware is None or _gets_script(firmware, site) or _gets_grub(firmware, site)


def _gets_script(firmware: Firmware, site: Site) -> bool:
    needs_no_http = site.cnapi is not None and not site.cnapi.ipxe_http
    return firmware.client is BootClient.IPXE or (firmware.is_ipxe and needs_no_http)


def _probe_sheet(path: str, site: Site) -> str | None:
    """By the transport that a kernel comes by, if booter serves that one."""
    server = site.server
    if site.cnapi is None or site.cnapi.ipxe_http:
        return f"{server.url}/{path}" if server.http else None
    return path if server.tftp else None


def _gets_grub(firmware: Firmware, site: Site) -> bool:
    return site.cnapi is not None and site.cnapi.chainload_grub and firmware.arch is Arch.BIOS


def _given_boot(file: str, firmware: Firmware | None, site: Site) -> Boot:
    options = dict[int, bytes]()
    if firmware and firmware.client is BootClient.UEFI_HTTP:
        file = file if is_url(file) else f"{site.server.url}/{file.lstrip('/')}"
        options[Option.VENDOR_CLASS] = HTTP_CLASS
    if len(file.encode()) > MAX_BOOT_FILE:
        return Boot(warning=f"its boot_file is longer than {MAX_BOOT_FILE} bytes: {file}")
    return Boot(file, options, is_given=True)


def lacking_kernel(firmware: Firmware, platform: str | None, site: Site) -> Refusal | None:
    found = site.platforms.get(platform or "")
    return found.refusal_for(firmware.cpu) if found else None


def boot_for(
    request: Request, link: ClientLink, ip: Ip, given: ResolvedOptions, platform: str | None, site: Site
) -> Boot:
    firmware = boot_client(request, site)
    if firmware is None or link.tag.purpose != ADMIN:
        return _given_boot(given.boot_file, firmware, site) if given.boot_file else NO_BOOT
    # Never to iPXE: if that file is its own loader, it would be handed itself for ever.
    if given.boot_file and given.is_for_firmware and not _gets_script(firmware, site):
        return _given_boot(given.boot_file, firmware, site)
    if site.cnapi is None and platform is None:
        return Boot(warning=_NO_PLATFORM.message, fix=_NO_PLATFORM.fix)
    if request.is_probe and firmware.is_ipxe:
        return Boot(_probe_sheet(sheet_path(ip, request.mac), site))
    if _gets_script(firmware, site):
        script = ipxe_script(request.mac) if site.cnapi else f"{site.server.url}/{script_path(request.mac)}"
        return Boot(script, {Option.IPXE: IPXE_REPLY_OPTIONS})
    if _gets_grub(firmware, site):
        return Boot(GRUB_LOADER)

    arch = firmware.arch
    if arch is None:
        return Boot(warning=f"booter has no loader for architecture {firmware.arch_code} (option 93)")
    missing = None if arch in site.loaders_found else missing_loader_advice(arch)
    warning = missing.message if missing else None
    if refusal := lacking_kernel(firmware, platform, site):  # its iPXE will be refused
        warning = "; ".join(filter(None, [warning, str(refusal)]))
    # A packaged loader is named even so: once it is installed it is served, with no reload.
    if missing and arch not in PACKAGED:
        return Boot(warning=warning, fix=missing.fix)
    if firmware.client is BootClient.UEFI_HTTP:  # which ignores an offer without its class
        return Boot(f"{site.server.url}/{LOADER_NAMES[arch]}", {Option.VENDOR_CLASS: HTTP_CLASS}, warning)
    # No option 60 for PXE: with it, EDK2 goes on to ask port 4011, and stalls.
    return Boot(LOADER_NAMES[arch], warning=warning)
