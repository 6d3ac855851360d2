"""What the released commit wrote opens whole. 73bd6c2/README.md says what is in each file."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.daemon import Daemon, run_booter
from tests.support.machines import Machine
from tests.support.packets import mac, option82
from tests.support.postgres import sql
from tests.support.relay import Relay
from tests.support.sites import with_database, write_site
from tests.support.triton import script_name

RELEASED = Path(__file__).parent / "73bd6c2"
SITE = (RELEASED / "booter.toml").read_text()


def released(name):
    return json.loads((RELEASED / name).read_text())


def put_in(state, *names):
    state.mkdir(exist_ok=True)
    for name in names:
        shutil.copyfile(RELEASED / name, state / name)


def from_sqlite(directory, database):
    put_in(directory / "state", "booter.db", "journal.db")


def from_postgres(directory, database):
    put_in(directory / "state", "replica.db")
    sql(database, (RELEASED / "postgres.sql").read_text())


def from_backup(directory, database):
    site_file = write_site(directory, with_database(SITE, database))
    result = run_booter("-c", site_file, "restore", RELEASED / "booter.backup")
    assert result.returncode == 0, result.stderr


@pytest.fixture
def site(tmp_path):
    shutil.copy(RELEASED / "answers.j2", tmp_path)
    return SITE


@pytest.fixture(params=["database", "backup"])
def upgraded(request, tmp_path, site, database, start_daemon):
    """Today's daemon, on what the released one left in either store or in a backup."""
    fill = from_backup if request.param == "backup" else from_postgres if database else from_sqlite
    fill(tmp_path, database)
    return start_daemon(site)


def identities(nodes):
    return {(node["mac"], node["hostname"], node["host"], *node["addresses"]) for node in nodes}


def assert_has_every_node(daemon, cleanup):
    nodes = released("nodes.json")
    assert identities(daemon.json("nodes")) == identities(nodes)
    relay = Relay(daemon.dhcp, "127.65.100.1")
    cleanup.callback(relay.sock.close)
    relay.info = option82("Ethernet5", "tor-b")
    (twin,) = [node for node in nodes if node["mac"] == mac(5)]
    assert relay.ask("request", mac(0x55), options=(), ip=twin["ip"]).ip == twin["ip"]


def test_every_node_has_its_name_and_addresses(upgraded, cleanup):
    assert_has_every_node(upgraded, cleanup)
    assert upgraded.api("GET", "/v1/heads")[1]["warnings"] == []


def test_every_row_and_nic_is_as_it_was(upgraded):
    def lasting(contents):
        rows = {(row["address"], row["kind"], row["subnet"], row["nic_tag"]) for row in contents["addresses"]}
        return rows, sorted(contents["nics"], key=lambda nic: nic["mac"])

    now = upgraded.api("GET", "/v1/backup")[1]["contents"]
    assert lasting(now) == lasting(released("booter.backup")["contents"])


def plugged(daemon, relay_for, number, port=None):
    relay = relay_for(daemon, 100)
    relay.circuit, relay.info = None, option82(f"Ethernet{port or number}", "tor-a")
    return Machine(daemon, relay, mac(number))


def test_every_machine_that_had_an_address_and_no_unfinished_install_is_in_service(upgraded, request):
    upgraded.kill(), upgraded.start()
    states = {node["mac"] or node["hostname"]: node["state"] for node in upgraded.json("nodes")}
    others = {mac(0x02): "installing", mac(0x08): "ordered", mac(0x0F): "installing", "spare": "ordered"}
    if request.node.callspec.params["upgraded"] == "backup":  # A restore revives no order.
        others = {mac(0x02): "install-failed", mac(0x0F): "install-failed", "spare": "new"}
    guests = {mac(0x20): None, mac(0x21): None}
    assert {key: state for key, state in states.items() if state != "in-service"} == others | guests
    assert len(states) == len(released("nodes.json"))


def test_only_what_was_ordered_gets_an_installer(upgraded, relay_for, request):
    ordered = "disk" if request.node.callspec.params["upgraded"] == "backup" else "installer"
    expected = dict.fromkeys([1, 2, 3, 9, 0x0D, 0x0E], "disk") | {
        6: "rescue",
        7: "rescue",
        8: ordered,
        0x0F: ordered,
    }
    assert {number: plugged(upgraded, relay_for, number).script() for number in expected} == expected
    assert plugged(upgraded, relay_for, 0x70, port=40).script() == ordered


def test_an_install_that_was_under_way_ends_with_its_done_call(upgraded, relay_for):
    machine = plugged(upgraded, relay_for, 2)
    machine.lease()
    assert machine.fetch(f"/booter/{mac(2).replace(':', '-')}/done", "POST").status == 200
    assert (machine.state, machine.listed["installed"]) == ("in-service", "installer")


def test_the_replica_serves_a_start_without_the_database(tmp_path, site, cleanup):
    put_in(tmp_path / "state", "replica.db")
    # No server has its socket in this directory.
    daemon = Daemon(tmp_path, site, env={"PGHOST": str(tmp_path)}, database="postgresql://booter@/booter")
    cleanup.callback(daemon.stop)
    daemon.logged("database-lost")
    assert_has_every_node(daemon, cleanup)


@pytest.mark.only_on("sqlite")
def test_the_journal_has_every_timeline(tmp_path, site, start_daemon):
    from_sqlite(tmp_path, None)
    daemon = start_daemon(site)
    for address, timeline in released("timelines.json").items():
        steps = daemon.api("GET", f"/v1/nodes/{address}/explain")[1]["events"]
        assert [f"{step['time']} {step['event']}" for step in steps] == timeline


def test_the_triton_cache_boots_its_servers_in_an_outage(dc):
    put_in(dc.state, "napi-cache.db")
    dc.go_down()
    dc.start()
    for number in (1, 2):
        assert dc.relay(number).lease(mac(number)).ip == f"127.65.{number}.{100 + number}"
        assert dc.text(script_name(mac(number))) == released("triton-scripts.json")[mac(number)]
