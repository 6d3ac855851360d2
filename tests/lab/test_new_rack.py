"""docs/new-rack.md, command by command, with the real Debian installer under BIOS and UEFI."""

import re
import shutil
from pathlib import Path

import pytest

from tests.lab.guest import disk_that_prints, need_guests, power_on
from tests.lab.systemd import start_systemd
from tests.support.needs import REPOSITORY, need
from tests.support.packets import mac

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

IMAGES = Path("/usr/lib/debian-installer/images/12/amd64/text/debian-installer/amd64")
BLOCKS = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/new-rack.md").read_text(), re.DOTALL)
SERVERS = {7: "bios", 8: "uefi-pxe"}

# The lab has no mirror, so the installer stops after its early command.
EARLY_END = """d-i preseed/early_command string wget -q -O - {{ done_url }} && \\
    echo "INSTALLED $(hostname) AS {{ hostname }} END" >/dev/ttyS0; sleep 600
"""


def disk_with_grub(directory):
    (directory / "esp/EFI/BOOT").mkdir(parents=True)
    shutil.copy(IMAGES / "grubx64.efi", directory / "esp/EFI/BOOT/BOOTX64.EFI")
    return f"fat:{directory}/esp,snapshot=on"


def test_an_empty_head_node_installs_a_rack(lab, tmp_path, cleanup):
    need_guests()
    need(IMAGES.exists(), "the installer (Debian package debian-installer-12-netboot-amd64)")
    _, put_in_place, start, relay, nodes, ask_why, reinstall = BLOCKS
    inside = start_systemd(lab, tmp_path, cleanup)  # which installs as the first block does
    shutil.copytree(REPOSITORY / "examples", tmp_path / "opt/clone/examples")

    def follow(block):
        result = inside(f"set -e; cd /opt/clone; PATH=/opt/booter/bin:$PATH\n{block}")
        assert result.returncode == 0 and "warning" not in result.stderr, (block, result.stderr)
        print(block, result.stdout, sep="")  # shown by pytest -s
        return result.stdout

    def boot(port, until, disk=None):
        return power_on(
            lab, f"swp{port}", mac(port), SERVERS[port], until, disk=disk, megabytes=1024, seconds=600
        )

    follow(put_in_place)
    with open(tmp_path / "site/preseed.j2", "a") as preseed:
        preseed.write(EARLY_END)
    follow(start)
    for port in SERVERS:
        lab.routed_tap(100, f"swp{port}")
    lab.replace_relay(relay.split())

    disks = {7: (disk_that_prints(tmp_path, "FROM-DISK"), "FROM-DISK"), 8: (disk_with_grub(tmp_path), "GRUB")}
    for port, (disk, greeting) in disks.items():
        name = f"r100-u{port:02}"
        assert boot(port, r"INSTALLED (\S+) AS (\S+) END", disk).groups() == (name, name)
        assert re.search(rf"{mac(port)} +{name} .* local +installed", follow(nodes))
        follow("systemctl restart booter")
        assert "booter: booting from the local disk" in boot(port, greeting, disk).string

    assert re.search("it has installed debian.*# r100-u07: 192.168.100.", follow(ask_why), re.DOTALL)
    follow(reinstall)
    boot(7, "Linux version|Probing EDD", disks[7][0])
    assert re.search("r100-u07 .* debian +installing", follow(nodes))
