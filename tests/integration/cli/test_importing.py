"""`booter import` against a real daemon."""

import json

import pytest

from booter.model.importing import MAX_ENTRIES
from tests.support.daemon import run_booter
from tests.support.needs import IMPORTS
from tests.support.sites import PLATFORM, loopback_rack, loopback_site, network, with_database, write_site

# The files' own subnets, behind relays on loopback.
SITE = loopback_site(
    *(network(f"admin_rack_{rack}", f"192.168.{rack}") for rack in (100, 222)),
    platform=PLATFORM.replace("ip={ip}", "name={hostname}"),
)
CN1, DB1 = "52:54:00:00:00:01", "52:54:00:00:01:01"


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(SITE)


@pytest.mark.parametrize(
    "file, count, mac, ip, name",
    [
        ("dhcpd.leases", 6, CN1, "192.168.100.50", "cn1"),
        ("dnsmasq.leases", 6, CN1, "192.168.100.85", "cn1"),
        ("kea-leases4.csv", 6, CN1, "192.168.100.50", "cn1"),
        ("dhcpd.conf", 3, DB1, "192.168.100.11", "db1"),
        ("dnsmasq.conf", 3, DB1, "192.168.100.11", "db1"),
        ("hosts.csv", 3, DB1, "192.168.100.11", "db1"),
    ],
)
def test_a_node_keeps_its_address_and_name(daemon, relay_for, file, count, mac, ip, name):
    command = "import", IMPORTS / file, "--skip-other-networks"
    assert daemon.json(*command)["added"] == count
    listed = daemon.api("GET", "/v1/nodes")[1]
    assert (mac, ip, name) in [(each["mac"], each["ip"], each["hostname"]) for each in listed]
    again = daemon.json(*command)
    assert (again["added"], again["named"], again["present"]) == (0, 0, count)
    assert daemon.api("GET", "/v1/nodes")[1] == listed
    for is_restarted in (False, True):
        if is_restarted:
            daemon.kill()
            daemon.start()
        relay = relay_for(daemon, 100)
        assert relay.ask("discover", mac).ip == ip
        for asked in ({"ciaddr": ip}, {"ip": ip}):  # a renewal, and a reboot
            ack = relay.ask("request", mac, **asked)
            assert (ack.kind, ack.ip) == ("ack", ip)
        assert f"name={name}" in daemon.api("GET", f"/v1/nodes/{name}/show/ipxe")[1]["text"]


def test_a_dry_run_says_the_same_and_changes_nothing(daemon):
    dry = daemon.run("import", IMPORTS / "hosts.csv", "--dry-run")
    assert (dry.returncode, daemon.json("nodes")) == (0, [])
    assert dry.stdout.startswith("would import 3 addresses and 3 names")
    piped = run_booter("--state-dir", daemon.state, "import", "-", input=(IMPORTS / "hosts.csv").read_text())
    assert piped.stdout == "imported 3 addresses and 3 names from stdin (csv)\n"
    daemon.logged("imported", "added=3")


def test_every_conflict_is_listed_by_line_as_plain_text(daemon, tmp_path):
    file = tmp_path / "racks.csv"
    rows = [f"{DB1},192.168.100.1,a", "5.25E+11,192.168.100.7,b", f"{CN1},192.168.100.8,\x1b[2Jc"]
    file.write_text("\n".join(["mac,ip,name", *rows, "52:54:00:00:00:09,192.168.100.9,fine"]))
    result = daemon.run("import", file)
    *lines, last = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert [line.split(": ")[0] for line in lines] == [f"{file}:{number}" for number in (2, 3, 4)]
    assert "3 conflicts" in last and "\x1b" not in result.stderr
    as_json = daemon.run("import", file, "--json")
    assert (as_json.returncode, len(json.loads(as_json.stdout)["conflicts"])) == (1, 3)

    file.write_text(f"{DB1},192.168.100.11\n5.25E+11,192.168.100.7\n")  # the daemon itself sees no fault
    assert (daemon.run("import", file).returncode, daemon.json("nodes")) == (1, [])


def test_a_file_with_nothing_in_it_is_refused(tmp_path):
    (tmp_path / "dhcpd.conf").write_text('include "hosts.conf";\n')
    for name, causes in (("dhcpd.conf", ["not followed", "nothing to import"]), ("none", ["No such file"])):
        result = run_booter("--state-dir", tmp_path, "import", tmp_path / name)
        assert result.returncode == 1 and all(cause in result.stderr for cause in causes)


def test_the_route_takes_a_large_body_but_no_bad_one(daemon):
    def post(entries):
        return daemon.api("POST", "/v1/import", json.dumps({"entries": entries, "skip_other_networks": True}))

    entry = {"line": 1, "mac": DB1, "ip": "10.9.0.9"}
    assert post([entry] * 2000)[1]["other_networks"] == 2000
    assert len(post([entry | {"ip": "192.168.100.1"}])[1]["conflicts"]) == 1
    for entries in ([entry] * (MAX_ENTRIES + 1), [entry | {"mac": f"{DB1}\n"}], [entry | {"pin": True}]):
        assert post(entries)[0] == 400


def test_a_site_with_napi_refuses(start_daemon, napi):
    admin = "00000000-0000-0000-0000-000000000001"
    daemon = start_daemon(loopback_site(f'[napi]\nurl = "{napi.url}"\nadmin_uuid = "{admin}"'))
    result = daemon.run("import", IMPORTS / "hosts.csv")
    assert result.returncode == 1 and "NAPI keeps every address" in result.stderr


def test_without_a_daemon_a_dry_run_leaves_no_trace_and_an_import_is_kept(tmp_path, database, start_daemon):
    text = loopback_site(loopback_rack(100))
    (file := tmp_path / "hosts.csv").write_text("mac,ip,name\n52:54:00:00:00:01,127.65.100.77,db1\n")
    command = "-c", write_site(tmp_path, with_database(text, database)), "import", file
    assert "would import 1 address" in run_booter(*command, "--dry-run").stdout
    assert not (tmp_path / "state").exists()
    assert "imported 1 address" in run_booter(*command).stdout
    assert "1 already here" in run_booter(*command, "--dry-run").stdout
    assert [(each["hostname"], each["ip"]) for each in start_daemon(text).json("nodes")] == [
        ("db1", "127.65.100.77")
    ]
