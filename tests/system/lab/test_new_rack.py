"""docs/tutorial.md, command by command, with the real Debian installer under BIOS and UEFI."""

import re
import shutil
import struct
from pathlib import Path

import pytest

from tests.support.lab.clients import udhcpc
from tests.support.lab.guest import disk_that_prints, need_guests, power_on
from tests.support.lab.systemd import start_systemd
from tests.support.needs import REPOSITORY, need
from tests.support.packets import mac

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

IMAGES = Path("/usr/lib/debian-installer/images/12/amd64/text/debian-installer/amd64")
PAGE = (REPOSITORY / "docs/tutorial.md").read_text()
BLOCKS = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
SAMPLES = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)
SERVERS = {7: "bios", 8: "uefi-pxe", 9: "bios"}
INSTALLED = r"INSTALLED (\S+) AS (\S+) END"

# The lab has no mirror, so the installer ends at its early command. That waits for the disk, runs the
# preseed's guard as the partitioner would, and makes the done call.
EARLY_END = """d-i preseed/early_command string modprobe -a xhci-pci usb-storage sd_mod; \\
    until [ -b {{ vars.disk }} ]; do sleep 1; done; \\
    preseed_command partman/early_command; \\
    wget -q -O - {{ done_url }} && \\
    echo "INSTALLED $(hostname) AS {{ hostname }} END" >/dev/ttyS0; sleep 600
"""


def disk_with_grub(directory):
    (directory / "esp/EFI/BOOT").mkdir(parents=True)
    shutil.copy(IMAGES / "grubx64.efi", directory / "esp/EFI/BOOT/BOOTX64.EFI")
    return f"fat:{directory}/esp,snapshot=on"


def usb_disk(file, partitioned):
    """Without a mirror the installer has drivers for no other kind of disk."""
    table = bytes(446) + struct.pack("<B3xB3xII", 0, 0x83, 2048, 2048).ljust(64, b"\0") + b"\x55\xaa"
    file.write_bytes((table if partitioned else b"").ljust(4 << 20, b"\0"))
    return f"-device qemu-xhci -drive if=none,id=u0,format=raw,file={file} -device usb-storage,drive=u0"


def test_an_empty_head_node_installs_a_rack_beside_a_server_in_service(lab, tmp_path, cleanup):
    need_guests()
    need(IMAGES.exists(), "the installer (Debian package debian-installer-12-netboot-amd64)")
    _, put_in_place, start, relay, order, nodes, ask_why, cancel, *later = BLOCKS
    import_and_order, order_unheard, mark, reinstall = later
    ordered, listed, spared = SAMPLES
    inside = start_systemd(lab, tmp_path, cleanup)  # which installs as the first block does
    shutil.copytree(REPOSITORY / "examples", tmp_path / "opt/clone/examples")

    def run(block):
        return inside(f"set -e; cd /opt/clone; PATH=/opt/booter/bin:$PATH\n{block}")

    def follow(block):
        result = run(block)
        print(block, result.stdout, result.stderr, sep="", flush=True)  # shown by pytest -s
        assert result.returncode == 0 and "warning" not in result.stderr, (block, result.stderr)
        return result.stdout

    def boot(port, until, **machine):
        return power_on(
            lab, f"swp{port}", mac(port), SERVERS[port], until, megabytes=1024, seconds=600, **machine
        )

    def boot_installer(port, partitioned):
        disk = usb_disk(tmp_path / "usb.img", partitioned)
        return boot(port, f"{INSTALLED}|/dev/sda is not blank", extra=disk)

    def boots_from_disk(port):
        disk, greeting = disks[SERVERS[port]]
        console = boot(port, f"{greeting}|Linux version|Probing EDD", disk=disk).string
        assert greeting in console and "booter: booting from the local disk" in console
        return console

    def row(port):
        return re.search(rf"{mac(port)} .*", follow(nodes))[0]

    def fetch_as_db1(name):
        url = f"http://10.64.0.9/booter/{mac(9).replace(':', '-')}/{name}"
        return db1.sh(f"busybox wget -Y off -qO - {url} 2>&1 || true")

    disks = {
        "bios": (disk_that_prints(tmp_path, "FROM-DISK"), "FROM-DISK"),
        "uefi-pxe": (disk_with_grub(tmp_path), "GRUB"),
    }
    follow(put_in_place)
    with open(tmp_path / "site/preseed.j2", "a") as preseed:
        preseed.write(EARLY_END)
    follow(start)
    for port in SERVERS:
        lab.routed_tap(100, f"swp{port}")
    lab.replace_relay(relay.split())

    # The order for a new rack covers a server that booter knows nothing of, and the preseed spares it.
    assert follow(order) == ordered
    assert boot_installer(7, partitioned=True)[0] == "/dev/sda is not blank"
    assert follow(nodes) == listed
    follow(mark)
    boots_from_disk(7)
    follow(cancel)

    assert follow(import_and_order) == spared
    follow(order_unheard)
    assert "192.168.100.20" in boots_from_disk(9)
    db1 = lab.plug_in(100, mac(9))
    db1.sh("ip addr add 192.168.100.20/24 dev eth0; ip route add default via 192.168.100.1")
    assert "booting from the local disk" in fetch_as_db1("boot.ipxe")
    assert "403" in fetch_as_db1("files/preseed.cfg")

    assert boot_installer(8, partitioned=False).groups() == ("r100-u08", "r100-u08")
    assert run(reinstall).returncode == 1 and "in-service" in row(7), "it needs consent"
    follow(f"{reinstall.strip()} --yes\n")
    assert boot_installer(7, partitioned=True).groups() == ("r100-u07", "r100-u07")

    follow("systemctl restart booter")
    for port in (7, 8):
        assert re.search(f"r100-u{port:02} .* in-service", row(port))
        boots_from_disk(port)
    assert re.search("db1 +192.168.100.20 .* in-service", row(9))
    assert re.search("installed debian.*# r100-u07: 192.168.100.", follow(ask_why), re.DOTALL)

    # A running system is known by its lease alone, though the rack's order covers machines that arrive.
    lab.replace_relay(relay.replace("swp9", "100").split())
    udhcpc(lab, lab.plug_in(100, mac(10))).lease()
    assert re.search("in-service +its disk", row(10))
