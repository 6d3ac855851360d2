"""`booter backup` and `booter restore`, on each store and from one to the other."""

import json
import os
import threading

import pytest

from tests.support.cluster import FIRST, SECOND, start_head
from tests.support.daemon import run_booter, wait_for
from tests.support.machines import ANSWERS, INSTALLER, Machine
from tests.support.napi import ADMIN_UUID
from tests.support.needs import need_root
from tests.support.packets import mac
from tests.support.sites import BONDED, MANTA_V6, loopback_rack, loopback_site, manta_rack, node, write_site

SITE = loopback_site(
    loopback_rack(100),
    loopback_rack(222),
    manta_rack(100),
    MANTA_V6,
    node("cn1", mac(1), BONDED),
    node("cn2", mac(2), 'ip = "127.65.100.12"'),
    platform=INSTALLER,
)

# Frozen: it is what a release has written.
FORMAT_1 = """{"booter_backup":1,"made_by":"0.1.0","made_at":"2026-12-26T12:00:00+00:00","contents":{
"addresses":[{"address":"127.65.100.77","kind":"lease","mac":"52:54:00:00:00:03","subnet":"127.65.100.0/24",
"nic_tag":"admin_rack_100","at":1.5,"expires":9.0}],
"nics":[{"mac":"52:54:00:00:00:04","host":null,"rack":"100","orders":[]}],
"machines":[{"mac":"52:54:00:00:00:03","order":{"platform":"rescue"}}]},
"progress":{"52:54:00:00:00:03":{"type":"node","at":1.5,"since":1.5,"stage":"kernel","rack":"100"}}}"""


@pytest.fixture
def daemon(start_daemon, tmp_path):
    (tmp_path / "answers.j2").write_text(ANSWERS)
    return start_daemon(SITE)


def live_a_little(daemon, relay_for):
    relay = relay_for(daemon, 100)
    Machine(daemon, relay, mac(1)).install()
    Machine(daemon, relay_for(daemon, 222, "127.65.222.2"), mac(3)).boot()
    relay.send("decline", mac(4), ip=relay.lease(mac(4)).ip)
    relay.lease(mac(5))
    relay.lease(mac(6))
    daemon.json("release", mac(5))
    daemon.json("replace", mac(2), mac(20))
    daemon.json("boot", mac(6), "rescue", "--once")
    daemon.json("allocate", mac(90), "--network", "manta", "--count", "2", "--host", "cn1", "--key", "k")
    daemon.json("allocate", mac(91), "--network", "manta")


def listings(daemon):
    return [daemon.run(name, *flags).stdout for name in ("nodes", "racks") for flags in ([], ["--json"])]


@pytest.mark.parametrize("source, target", [("sqlite", "postgres"), ("postgres", "sqlite")])
@pytest.mark.parametrize("while_serving", [True, False])
def test_a_site_moves_between_the_stores(
    postgres, tmp_path, cleanup, relay_for, source, target, while_serving
):
    def head(store):
        (tmp_path / store).mkdir()
        url = postgres.new_database() if store == "postgres" else None
        return start_head(tmp_path / store, cleanup, SITE, url, FIRST)

    old, new, file = head(source), head(target), tmp_path / "site.backup"
    live_a_little(old, relay_for)
    before = listings(old)
    for each in () if while_serving else (old, new):
        each.stop()
    assert old.json("backup", file) == {"file": str(file), "addresses": 8, "nics": 5, "warnings": []}
    assert file.stat().st_mode & 0o777 == 0o600
    assert "restored 8 addresses of 5 NICs" in new.run("restore", file).stdout
    if while_serving:
        assert listings(new) == before
    new.stop()  # A kill may lose the last stages, which the journal writes within 0.2 s.
    new.start()
    assert listings(new) == before
    assert new.json("explain", mac(3))["cause"] == "waits-for-order"
    assert Machine(new, relay_for(new, 100), mac(1)).boot() == "disk"


def test_restore_replaces_data_only_when_asked(daemon, relay_for, tmp_path):
    relay, file = relay_for(daemon, 100), tmp_path / "site.backup"
    ips = [relay.lease(mac(number)).ip for number in (3, 4)]
    daemon.json("backup", file)
    saved = listings(daemon)
    for number in (3, 4):
        daemon.json("release", mac(number))
    for number, ip in zip((4, 3), ips, strict=True):
        assert relay.ask("request", mac(number), ip=ip, server=daemon.address).kind == "ack"
    Machine(daemon, relay, mac(5)).install()

    changed, refused = listings(daemon), daemon.run("restore", file)
    assert refused.returncode == 1 and "--force" in refused.stderr and listings(daemon) == changed
    daemon.json("restore", "--force", file)
    assert listings(daemon) == saved
    assert Machine(daemon, relay, mac(5)).boot() == "disk"
    assert daemon.json("explain", mac(5))["state"] == "in-service"


@pytest.mark.only_on("postgres")
def test_a_restore_reaches_the_other_head(tmp_path, database, cleanup):
    first, second = (start_head(tmp_path, cleanup, SITE, database, each) for each in (FIRST, SECOND))
    (tmp_path / "old.backup").write_text(FORMAT_1)
    assert mac(3) not in [listed["mac"] for listed in second.json("nodes")]
    first.json("restore", tmp_path / "old.backup")
    wait_for(lambda: second.json("nodes") == first.json("nodes"), "the same nodes and stages")
    found = second.json("explain", mac(3))
    assert (found["ip"], found["platform"], found["stage"]) == ("127.65.100.77", "rescue", "kernel")


def test_a_backup_under_load_has_every_ack_before_it_and_each_node_whole(daemon, relay_for, tmp_path):
    acked, relay = {}, relay_for(daemon, 222)

    def boot():
        for number in range(100, 300):
            acked[mac(number)] = relay.lease(mac(number)).ip

    (load := threading.Thread(target=boot)).start()
    while load.is_alive():
        before = dict(acked)
        rows = daemon.api("GET", "/v1/backup")[1]["contents"]["addresses"]
        assert before.items() <= {(each["mac"], each["address"]) for each in rows}
    assert len(acked) == 200


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + FORMAT_1, json.dumps(dict(reversed(json.loads(FORMAT_1).items())), indent=2)],
    ids=["bom", "keys reordered"],
)
def test_format_1_opens_whole_however_it_was_saved(daemon, tmp_path, text):
    (file := tmp_path / "old.backup").write_text(text, newline="\r\n")
    daemon.json("restore", file)
    found = daemon.json("explain", mac(3))
    assert (found["ip"], found["platform"], found["stage"]) == ("127.65.100.77", "rescue", "kernel")
    assert daemon.json("allocate", mac(4), "--network", "manta")["rack"] == "100"


def test_a_cut_off_or_foreign_backup_is_refused_with_nothing_changed(daemon, relay_for, tmp_path):
    relay_for(daemon, 100).lease(mac(7))
    before, file = listings(daemon), tmp_path / "bad"
    twice = json.loads(FORMAT_1)
    twice["contents"]["addresses"] *= 2
    for content, cause in [
        ("", "no backup of booter's"),
        ("SQLite format 3\0", "no backup of booter's"),
        ('{"Dhcp4": {}}', "no backup of booter's"),
        (FORMAT_1[:-1], "cut off"),
        (FORMAT_1[:200], "cut off"),
        (FORMAT_1.replace('up":1', 'up":3'), "format 3, and this booter reads up to 2"),
        (FORMAT_1.replace('"order":', '"uuid":"xyz","order":'), "the UUID 'xyz'"),
        (FORMAT_1.replace("100.77", "100.777"), "not an IP address"),
        (FORMAT_1.replace('"lease"', '"loan"'), "addresses[0].kind"),
        (FORMAT_1.replace(":00:04", ":00:4"), "is not a MAC"),
        (FORMAT_1.replace("admin_rack_100", "?"), "the network"),
        (FORMAT_1.replace('"order":', '"seat":{"hostname":"a\\u0000"},"order":'), "the hostname 'a"),
        (FORMAT_1.replace('"order":', '"seat":{"hostname":""},"order":'), "the hostname ''"),
        (json.dumps(twice), "127.65.100.77 is in it 2 times"),
    ]:
        file.write_text(content)
        result = daemon.run("restore", "--force", file)
        assert result.returncode == 1 and cause in result.stderr, result.stderr
    assert "cannot read" in daemon.run("restore", tmp_path / "missing").stderr
    assert listings(daemon) == before


@pytest.mark.only_on("sqlite")
def test_backup_replaces_only_a_backup_and_never_with_nothing(daemon, tmp_path):
    file = tmp_path / "site.backup"
    assert [daemon.run("backup", file).returncode for _ in range(2)] == [0, 0]
    saved, text = file.read_bytes(), daemon.site_file.read_text()
    for other in (daemon.site_file, tmp_path):
        assert "is no backup" in daemon.run("backup", other).stderr
    assert "cannot write" in daemon.run("backup", tmp_path / "missing/file").stderr
    assert "nothing to back up" in daemon.run("--state-dir", tmp_path / "typo", "backup", file).stderr
    assert (file.read_bytes(), daemon.site_file.read_text()) == (saved, text)


def test_a_backup_without_a_daemon_puts_no_site_file_in_force(daemon, relay_for, tmp_path):
    relay_for(daemon, 100).lease(mac(3))
    daemon.json("backup", served := tmp_path / "served")
    daemon.stop()
    daemon.reload(SITE.replace('ip = "127.65.100.12"', ""))
    daemon.json("backup", stopped := tmp_path / "stopped")
    rows = [json.loads(each.read_text())["contents"]["addresses"] for each in (served, stopped)]
    assert sorted(map(str, rows[0])) == sorted(map(str, rows[1]))


def test_a_backup_without_leases_does_not_replace_one_with(daemon, tmp_path):
    (file := tmp_path / "site.backup").write_text(FORMAT_1)
    refused = daemon.run("backup", file)
    assert refused.returncode == 1 and "the database has none" in refused.stderr
    assert file.read_text() == FORMAT_1


def test_a_cut_off_backup_with_leases_is_not_replaced_by_one_without(daemon, tmp_path):
    (file := tmp_path / "site.backup").write_text(FORMAT_1[:-1])
    assert "the database has none" in daemon.run("backup", file).stderr
    assert file.read_text() == FORMAT_1[:-1]


def test_a_restore_is_refused_in_the_same_words_without_a_daemon(daemon, relay_for, tmp_path):
    relay_for(daemon, 100).lease(mac(7))
    (whole := tmp_path / "whole").write_text(FORMAT_1)
    (cut_off := tmp_path / "cut-off").write_text(FORMAT_1[:-1])

    def refusals():
        results = [daemon.run("restore", file) for file in (whole, cut_off)]
        return [(result.returncode, result.stderr.splitlines()[-1]) for result in results]

    served = refusals()
    assert [(status, line.split(": ")[1]) for status, line in served] == [(1, "not-empty"), (1, "bad-backup")]
    daemon.stop()
    assert refusals() == served


@pytest.mark.lab
def test_a_restore_by_root_leaves_the_files_to_the_daemons_user(tmp_path):
    need_root()
    (tmp_path / "answers.j2").write_text(ANSWERS)
    (tmp_path / "old.backup").write_text(FORMAT_1)
    (state := tmp_path / "state").mkdir()
    os.chown(state, 61234, 61234)
    assert run_booter("-c", write_site(tmp_path, SITE), "restore", tmp_path / "old.backup").returncode == 0
    assert (state / "booter.db").exists() and {each.stat().st_uid for each in state.rglob("*")} == {61234}


def test_with_napi_alone_it_keeps_orders_and_installs(napi, start_daemon, relay_for, tmp_path):
    napi.add_network("admin_rack_100", "127.65.100")
    (tmp_path / "answers.j2").write_text(ANSWERS)
    daemon = start_daemon(
        loopback_site(f'[napi]\nurl = "{napi.url}"\nadmin_uuid = "{ADMIN_UUID}"', platform=INSTALLER)
    )
    machine = Machine(daemon, relay_for(daemon, 100), mac(1))
    machine.install()
    daemon.json("backup", tmp_path / "site.backup")
    daemon.stop()
    (daemon.state / "booter.db").unlink()
    daemon.start()
    daemon.json("restore", tmp_path / "site.backup")
    assert machine.boot() == "disk"
