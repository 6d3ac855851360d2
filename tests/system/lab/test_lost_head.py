"""The runbook for a lost head node in docs/recovery.md, under the shipped unit."""

import json
import re

import pytest

from tests.support.daemon import Daemon, wait_for
from tests.support.lab.clients import udhcpc
from tests.support.lab.systemd import start_systemd
from tests.support.needs import REPOSITORY
from tests.support.packets import mac
from tests.support.postgres import Postgres
from tests.support.sites import with_database

pytestmark = pytest.mark.timeout(600)

SITE = (REPOSITORY / "examples/racks.toml").read_text()
PAGE = (REPOSITORY / "docs/recovery.md").read_text()
RUNBOOK = PAGE.partition("\n## A lost head node\n")[2].partition("\n## ")[0]
SAVE, SITE_BACK, OLD_DISK, RESTORE, START, FORGET = re.findall(r"```sh\n(.*?)```", RUNBOOK, re.DOTALL)


class Host:
    """The head node. Its / is read-only, so /root and /mnt are under /var/tmp."""

    def __init__(self, run):
        self._run = run

    def __call__(self, script):
        script = script.replace("/root/", "/var/tmp/").replace("/mnt/", "/var/tmp/mnt/")
        result = self._run(f"set -e; PATH=/opt/booter/bin:$PATH\n{script}")
        assert result.returncode == 0, result.stderr + self._run("cat /run/booter.log").stdout
        return result.stdout + result.stderr

    def addresses(self):
        nodes = json.loads(self("booter nodes --json"))
        return {node["mac"]: node["ip"] for node in nodes if node["hostname"] is None}

    def lose(self):
        """Leaves a host with booter newly installed, and the old disk at /mnt."""
        self(
            """mkdir -p /run/units/booter.service.d /mnt/var/lib/private
            printf '[Service]\\nKillSignal=SIGKILL\\n' >/run/units/booter.service.d/crash.conf
            systemctl daemon-reload; systemctl stop booter
            rm -rf /mnt/var/lib/private/booter; cp -a /var/lib/private/booter /mnt/var/lib/private/
            rm -rf /var/lib/private /var/lib/booter /etc/booter/* /srv/booter/*"""
        )


@pytest.fixture
def host(lab, tmp_path, cleanup):
    host = Host(start_systemd(lab, tmp_path, cleanup))
    (tmp_path / "site/booter.toml").write_text(SITE)
    host("mkdir /srv/booter/debian; echo kernel >/srv/booter/debian/vmlinuz")
    return host


def test_the_only_head_comes_back_from_a_backup_and_from_its_damaged_disk(lab, host):
    host("systemctl start booter")
    servers = {mac(1): udhcpc(lab, lab.plug_in(100, mac(1))).lease()["ip"]}
    host(SAVE)
    later = lab.plug_in(100, mac(2))
    later_ip = udhcpc(lab, later).lease()["ip"]

    host.lose()
    host(SITE_BACK)
    assert "restored" in host(RESTORE)
    assert "warning" not in host(START)
    assert host.addresses() == servers and host("cat /srv/booter/debian/vmlinuz") == "kernel\n"
    servers[mac(2)] = udhcpc(lab, later).lease()["ip"]
    assert servers[mac(2)] == later_ip

    host.lose()
    host("cd /mnt/var/lib/private/booter; rm booter.db-wal; truncate -s 10000 booter.db")
    host(SITE_BACK)
    host(OLD_DISK)
    command = re.search(r"was damaged.*'(booter restore [^']+)'", host(START))[1]
    assert host.addresses() == servers and host("systemctl show booter --value -p NRestarts") == "0\n"
    host(command)
    assert "warning" not in host("booter heads")


def test_one_head_of_several_is_forgotten_and_another_replaced(lab, host, tmp_path, cleanup):
    def plugged(number, address):
        machine = lab.plug_in("core", mac(number))
        machine.sh(f"ip addr add {address}/24 dev eth0")
        return machine

    url = Postgres(cleanup, plugged(99, "10.64.0.5").prefix).new_database("10.64.0.5")
    (tmp_path / "site/booter.toml").write_text(with_database(SITE, url))
    host("systemctl start booter")
    (directory := tmp_path / "other").mkdir()
    other_site = SITE.replace("10.64.0.9", "10.64.0.10").replace(
        '"/srv/booter"', '"root"\nstate_dir = "state"'
    )
    other = Daemon(directory, other_site, plugged(98, "10.64.0.10").prefix, database=url)
    cleanup.callback(other.stop)
    host(SAVE)
    servers = {mac(1): udhcpc(lab, lab.plug_in(100, mac(1))).lease()["ip"]}

    other.kill()
    wait_for(lambda: "10.64.0.10 is silent" in host("booter heads"), "the other head to be missed")
    assert "10.64.0.10" not in host(FORGET)

    host.lose()
    host(SITE_BACK)
    assert "warning" not in host(START)
    assert host.addresses() == servers
