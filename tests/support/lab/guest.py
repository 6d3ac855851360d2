"""QEMU guests with real firmware, and a Linux that says what it was booted with."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.support.daemon import wait_for
from tests.support.needs import REPOSITORY, need, need_programs

KERNEL = REPOSITORY / ".cache/vmlinuz"
KERNEL_ARGS = "console=ttyS0 quiet panic=-1 cryptomgr.notests"
OVMF = Path("/usr/share/OVMF")

_INIT = """#!/bin/busybox sh
/bin/busybox mount -t proc proc /proc
for each in /etc/triton-*; do [ -f $each ] && echo "FILE $(/bin/busybox sha1sum $each)"; done
echo "BOOTED $(/bin/busybox cat /proc/cmdline) END"
/bin/busybox poweroff -f
"""


def need_guests():
    need_programs({"qemu-system-x86_64": "qemu-system-x86", "cpio": "cpio"})
    need((OVMF / "OVMF_CODE_4M.fd").exists(), "UEFI firmware (Debian package ovmf)")
    need(Path("/usr/lib/ipxe/snponly.efi").exists(), "iPXE (Debian package ipxe)")
    need(Path("/usr/lib/ipxe/qemu").exists(), "QEMU's boot ROMs (Debian package ipxe-qemu)")
    need(KERNEL.exists(), "a kernel (run tests/system/lab/fetch-kernel)")


def install_linux(root, kernel="linux/vmlinuz", initrd="linux/initrd.img"):
    """Replaces the stand-in files, so that the loaders come from the ipxe package."""
    for loader in ("undionly.kpxe", "snponly.efi"):
        (root / loader).unlink()
    shutil.copy(KERNEL, root / kernel)
    tree = root.parent / "initrd"
    (tree / "bin").mkdir(parents=True)
    (tree / "proc").mkdir()
    (tree / "etc").mkdir()
    shutil.copy(shutil.which("busybox"), tree / "bin")
    (tree / "init").write_text(_INIT)
    (tree / "init").chmod(0o755)
    with open(root / initrd, "wb") as archive:
        subprocess.run("find . | cpio --quiet -o -H newc", shell=True, cwd=tree, stdout=archive, check=True)


def disk_that_prints(directory, text):
    # A boot sector that writes to the serial port: mov dx, 0x3f8; then mov al, C and out dx, al; jmp $
    code = b"\xba\xf8\x03" + b"".join(b"\xb0%c\xee" % letter for letter in text.encode()) + b"\xeb\xfe"
    (directory / "disk.img").write_bytes((code.ljust(510, b"\0") + b"\x55\xaa").ljust(1 << 20, b"\0"))
    return directory / "disk.img"


def power_on(
    lab, rack, mac, firmware, until=r"BOOTED (.*) END", extra="", disk=None, megabytes=512, seconds=200
):
    """Returns the match of `until` on the guest's console, and then cuts its power. `rack` may be a tap."""
    tap = rack if isinstance(rack, str) else lab.tap(rack)
    if disk:
        extra += f" -drive if=none,id=d0,format=raw,file={disk} -device virtio-blk-pci,drive=d0,bootindex=2"
    nic = f"-device virtio-net-pci,netdev=n0,mac={mac},bootindex=1"
    uefi = (
        f"{nic},romfile= -device virtio-rng-pci -boot menu=on,splash-time=0"  # no ROM: OVMF's own stack boots
        f" -drive if=pflash,format=raw,readonly=on,file={OVMF}/OVMF_CODE_4M.fd"
        f" -drive if=pflash,format=raw,snapshot=on,file={OVMF}/OVMF_VARS_4M.fd"
        " -fw_cfg name=opt/org.tianocore/IPv6PXESupport,string=no"
        " -fw_cfg name=opt/org.tianocore/IPv4PXESupport,string="
    )
    command = (
        f"qemu-system-x86_64 -accel tcg -machine q35,graphics=off -m {megabytes} -nodefaults -display none"
        f" -serial stdio -no-reboot -netdev tap,id=n0,ifname={tap},script=no,downscript=no {extra} "
    ) + {"bios": nic, "uefi-pxe": f"{uefi}yes", "uefi-http": f"{uefi}no"}[firmware]
    console = lab.directory / "console.log"
    qemu = lab.router.spawn(*command.split(), log=console)

    def text():
        return re.sub(r"\x1b\[[0-9;=?]*[A-Za-z]|\r", "", console.read_text(errors="replace"))

    def printed():
        return f"the guest, which printed:\n{text()}"

    wait_for(lambda: qemu.poll() is not None or re.search(until, text()), printed, seconds)
    qemu.kill()
    qemu.wait()
    match = re.search(until, text())
    assert match, f"no sign of {until} from {printed()}"
    return match
