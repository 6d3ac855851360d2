"""The demo's data centre: its site file, its files and its machines."""

import random
from pathlib import Path

from msgspec import Struct

from booter.model.addresses import Ip, Mac
from booter.tools.simulated.firmware import BIOS, UEFI_HTTP, UEFI_PXE, Options

SITE_FILE = """\
[server]
address = "127.64.0.9"
root = "root"
state_dir = "state"
dhcp_port = 0  # 0 takes any free port, so the demo needs no root
tftp_port = 0
http_port = 0
api = "127.0.0.1:0"

[platforms.linux]
kernel = "linux/vmlinuz"
initrd = ["linux/initrd.img"]
args = "console=ttyS0 rack={rack} hostname={hostname}"

[networks.admin_rack_100]
subnet = "127.65.100.0/24"
gateways = ["127.65.100.1"]

[networks.admin_rack_101]
subnet = "127.65.101.0/24"
gateways = ["127.65.101.1"]

[networks.admin_rack_222]
subnet = "127.65.222.0/24"
gateways = ["127.65.222.1"]

[nodes.cn1]
mac = "52:54:00:00:01:01"
ip = "127.65.100.10"
"""

_FILE_SIZES = {
    "undionly.kpxe": 20_000,
    "snponly.efi": 30_000,
    "linux/vmlinuz": 2_000_000,
    "linux/initrd.img": 500_000,
}


class SimulatedRack(Struct, frozen=True):
    circuit_id: str
    giaddr: Ip
    machines: dict[Mac, Options]
    is_in_site: bool = True


def machines(rack_number: int, *firmwares: Options) -> dict[Mac, Options]:
    """Returns one machine for each firmware, by a MAC that tells its rack and slot."""
    return {
        Mac(f"52:54:00:00:{rack_number:02x}:{slot:02x}"): firmware
        for slot, firmware in enumerate(firmwares, 1)
    }


RACKS = (
    SimulatedRack("100", Ip.parse("127.65.100.1"), machines(1, BIOS, UEFI_PXE, UEFI_HTTP)),
    SimulatedRack("101", Ip.parse("127.65.101.1"), machines(2, BIOS, UEFI_PXE, UEFI_HTTP)),
    # This relay speaks from a router's loopback, so only its circuit id tells the rack.
    SimulatedRack("222", Ip.parse("127.255.0.222"), machines(3, BIOS, UEFI_PXE, UEFI_HTTP)),
    SimulatedRack("999", Ip.parse("127.65.99.1"), machines(9, UEFI_PXE), is_in_site=False),
)


def write_site(directory: Path) -> tuple[Path, set[bytes]]:
    """Writes the site. Returns its file, and the random bytes that stand in for the boot files."""
    contents = set()
    for name, size in _FILE_SIZES.items():
        file = directory / "root" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        contents.add(content := random.randbytes(size))
        file.write_bytes(content)
    site_file = directory / "booter.toml"
    site_file.write_text(SITE_FILE)
    return site_file, contents
