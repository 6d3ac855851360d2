"""A real systemd with the shipped unit, as pid 1 of its own namespaces on the lab's head node."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support.daemon import wait_for
from tests.support.needs import REPOSITORY, need, need_programs

UNIT = REPOSITORY / "systemd/booter.service"

# The service's user cannot enter a home directory, where this checkout and its Python may be.
INSTALL = """
mkdir opt; mount --bind opt /opt
/usr/bin/python3 -m venv /opt/booter
/opt/booter/bin/pip install --quiet "$0[postgres]"
"""

# With only our units on its path and / read-only, this systemd can touch nothing of the host's.
BOOT = """
mount --bind opt /opt; mount --bind srv /srv
mount -t tmpfs tmpfs changes; mkdir changes/etc changes/work
mount -t overlay -o lowerdir=etc:/etc,upperdir=changes/etc,workdir=changes/work overlay /etc
for each in /run /var/lib /var/log /var/tmp; do mount -t tmpfs -o mode=755 tmpfs $each; done
cp -r units /run/units; mkdir /run/site; mount --bind site /run/site
mount -t tmpfs tmpfs /tmp; mount -t cgroup2 none /sys/fs/cgroup; mount --bind /dev/null /dev/console
mount --bind -o ro /proc/sys /proc/sys; mount -o remount,bind,ro /; cd /
exec env -i container=lab SYSTEMD_UNIT_PATH=/run/units /lib/systemd/systemd --system --unit=basic.target
"""
LAB_SETTINGS = "[Service]\nStandardOutput=append:/run/booter.log\nWatchdogSec=3\nRestartSec=0\nLimitCORE=0\n"


def lay_out(directory):
    for name in ("units/booter.service.d", "etc", "changes", "site", "srv/booter"):
        (directory / name).mkdir(parents=True)
    shutil.copy(UNIT, directory / "units")
    (directory / "units/booter.service.d/lab.conf").write_text(LAB_SETTINGS)
    for target in ("sysinit", "basic", "network-online"):
        (directory / f"units/{target}.target").write_text("[Unit]\nDescription=stand-in\n")
    (directory / "etc/booter").symlink_to("/run/site")
    subprocess.run(["unshare", "--mount", "sh", "-ec", INSTALL, REPOSITORY], cwd=directory, check=True)


def own_cgroup(cleanup):
    mounts = subprocess.getoutput("findmnt -nt cgroup2 -o TARGET").split()
    need(mounts, "cgroup v2")
    ours = re.search(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)[1]
    cgroup = Path(mounts[0], ours, f"booter-lab-{os.getpid()}")
    cgroup.mkdir()

    def remove():
        wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "an empty cgroup")
        for path, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(path)

    cleanup.callback(remove)
    return cgroup


def start_systemd(lab, tmp_path, cleanup):
    """Returns what runs a shell command beside it."""
    need_programs({"systemctl": "systemd", "pgrep": "procps"})
    need(subprocess.getstatusoutput("/usr/bin/python3 -c 'import ensurepip'")[0] == 0, "python3-venv")
    lay_out(tmp_path)
    enter = f'echo $$ >{own_cgroup(cleanup)}/cgroup.procs; cd {tmp_path}; exec "$@"'
    unshare = ["unshare", "--pid", "--kill-child", "--mount-proc", "--ipc", "--cgroup"]
    log = tmp_path / "systemd.log"
    outer = lab.head.spawn("sh", "-ec", enter, "sh", *unshare, "sh", "-ec", BOOT, log=log)
    pid = wait_for(
        lambda: subprocess.run(["pgrep", "-P", str(outer.pid)], capture_output=True).stdout, log.read_text
    )

    def kill():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)

    cleanup.callback(kill)

    def run(command):
        return subprocess.run(
            ["nsenter", "-t", pid.strip(), "-a", "sh", "-c", command], capture_output=True, text=True
        )

    wait_for(lambda: Path(f"/proc/{int(pid)}/comm").read_text() == "systemd\n", log.read_text)
    wait_for(lambda: run("systemctl is-active basic.target").returncode == 0, log.read_text)
    return run
