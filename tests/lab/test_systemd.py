"""The shipped unit under a real systemd, which runs as pid 1 of its own namespaces."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.lab.clients import udhcpc
from tests.lab.triton import lab_triton
from tests.support.daemon import wait_for
from tests.support.needs import REPOSITORY, need, need_programs
from tests.support.packets import mac
from tests.support.sites import network
from tests.support.triton import script_name

pytestmark = pytest.mark.timeout(600)

UNIT = REPOSITORY / "systemd/booter.service"
SITE = (REPOSITORY / "examples/racks.toml").read_text()

# The service's user cannot enter a home directory, where this checkout and its Python may be.
INSTALL = """
mkdir opt; mount --bind opt /opt
/usr/bin/python3 -m venv /opt/booter
/opt/booter/bin/pip install --quiet "$0"
"""

# With only our units on its path and / read-only, this systemd can touch nothing of the host's.
BOOT = """
mount --bind opt /opt; mount --bind srv /srv
mount -t overlay -o lowerdir=etc:/etc overlay /etc
for each in /run /var/lib /var/log /var/tmp; do mount -t tmpfs -o mode=755 tmpfs $each; done
cp -r units /run/units; mkdir /run/site; mount --bind site /run/site
mount -t tmpfs tmpfs /tmp; mount -t cgroup2 none /sys/fs/cgroup; mount --bind /dev/null /dev/console
mount --bind -o ro /proc/sys /proc/sys; mount -o remount,bind,ro /; cd /
exec env -i container=lab SYSTEMD_UNIT_PATH=/run/units /lib/systemd/systemd --system --unit=basic.target
"""
LAB_SETTINGS = "[Service]\nStandardOutput=append:/run/booter.log\nWatchdogSec=3\nRestartSec=0\nLimitCORE=0\n"


def test_exposure_is_at_most_2():
    need_programs({"systemd-analyze": "systemd"})
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=20", UNIT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert float(re.search(r"exposure level for booter.service: ([\d.]+)", result.stdout)[1]) <= 2.0


def lay_out(directory):
    for name in ("units/booter.service.d", "etc", "site", "srv/booter"):
        (directory / name).mkdir(parents=True)
    shutil.copy(UNIT, directory / "units")
    (directory / "units/booter.service.d/lab.conf").write_text(LAB_SETTINGS)
    for target in ("sysinit", "basic", "network-online"):
        (directory / f"units/{target}.target").write_text("[Unit]\nDescription=stand-in\n")
    (directory / "etc/booter").symlink_to("/run/site")
    (directory / "site/booter.toml").write_text(SITE)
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


@pytest.fixture
def inside(lab, tmp_path, cleanup):
    """Runs a shell command on the lab's head node, where systemd is up."""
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


def test_life_of_the_service(lab, inside, tmp_path):
    def show(name):
        return inside(f"systemctl show booter --value -p {name}").stdout.strip()

    def log():
        return inside("cat /run/booter.log").stdout

    assert inside("systemctl start booter").returncode == 0, log()
    assert inside("/opt/booter/bin/booter racks").returncode == 0, "start returns only once it is ready"
    status = inside(f"cat /proc/{show('MainPID')}/status").stdout
    assert re.search(r"Uid:\s+[1-9]", status) and re.search(r"CapEff:\s+0+400\n", status)

    lease = udhcpc(lab, machine := lab.plug_in(100, mac(1))).lease()
    assert udhcpc(lab, lab.plug_in("core", mac(2))).lease()["ip"].startswith("10.64.0.")
    machine.sh(f"ip addr add {lease['ip']}/24 dev eth0; ip route add default via {lease['router']}")
    script = "booter/52-54-00-00-00-01/boot.ipxe"
    assert "rack=100" in machine.sh(f"busybox wget -Y off -qO - http://10.64.0.9/{script}")
    assert "rack=100" in machine.sh(f"busybox tftp -g -l - -r {script} 10.64.0.9")

    site_file = tmp_path / "site/booter.toml"
    site_file.write_text(SITE + "colour = 1\n")
    assert inside("systemctl reload booter").returncode != 0
    site_file.write_text(SITE + network("admin_rack_7", "192.168.7"))
    assert inside("systemctl reload booter").returncode == 0, log()
    assert "admin_rack_7" in inside("/opt/booter/bin/booter racks").stdout

    assert inside("sleep 4").returncode == 0 and show("NRestarts") == "0", "the watchdog is being fed"
    inside(f"kill -STOP {show('MainPID')}")
    wait_for(lambda: (show("NRestarts"), show("ActiveState")) == ("1", "active"), log, 40)
    assert lease["ip"] in inside("/opt/booter/bin/booter nodes").stdout

    assert inside("systemctl stop booter").returncode == 0
    assert (show("Result"), show("ExecMainStatus")) == ("success", "0") and log().endswith("stopped\n")


def test_service_reads_config_json_and_with_a_drop_in_writes_for_other_servers(
    lab, inside, tmp_path, cleanup
):
    dc = lab_triton(lab, tmp_path, cleanup)
    dc.napi.add_network("admin_rack_100", "192.168.100")
    dc.add_server(1, tag="admin_rack_100")
    config = dc.config(listenIp="0.0.0.0", port=67, tftpRoot="/srv/booter")
    config["booter"] = {"server": {"tftp": False, "http": False}}
    (tmp_path / "site/booter.toml").unlink()
    (tmp_path / "site/config.json").write_text(json.dumps(config))
    drop_in = "[Service]\\nUser=daemon\\nReadWritePaths=/srv/booter\\n"
    inside(f"printf '{drop_in}' >/run/units/booter.service.d/root.conf; chown -R daemon /srv/booter")

    assert inside("systemctl daemon-reload && systemctl start booter").returncode == 0
    assert inside("/opt/booter/bin/booter full-cache-refresh").stderr == ""

    script = inside(f"/opt/booter/bin/booter boot-ipxe {mac(1)}").stdout
    assert "hostname=cn1," in script and script == (tmp_path / "srv/booter" / script_name(mac(1))).read_text()
