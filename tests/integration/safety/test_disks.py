"""Ways in which a record is lost, stale or mistyped. None may send a server to the installer."""

import shutil

import pytest

from tests.support.daemon import wait_for
from tests.support.hall import ROOT_HASH, import_server
from tests.support.machines import INSTALLER
from tests.support.packets import mac
from tests.support.postgres import locked
from tests.support.sites import node


def test_case_01_an_imported_server_boots_from_its_disk(hall):
    daemon = hall.start()
    server = import_server(hall, 7)
    assert [each["why"] for each in daemon.json("install", "--rack", "100")["spared"]] == ["it is in service"]
    assert (server.boot(), server.ip, server.state) == ("disk", "127.65.100.50", "in-service")


@pytest.mark.parametrize("is_once", [True, False])
def test_case_02_a_rescue_boot_ends_on_the_disk(hall, is_once):
    daemon = hall.start()
    (server,) = hall.waiting(7)
    daemon.json("boot", "--rack", "100", "local")
    daemon.json("boot", *([server.mac, "rescue", "--once"] if is_once else ["--rack", "100", "rescue"]))
    assert server.boot() == "rescue"
    if not is_once:
        daemon.json("boot", "--rack", "100", "--clear")
    assert (server.boot(), server.state) == ("disk", "in-service")


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(
    "how", ["a deleted state directory", pytest.param("a new database", marks=pytest.mark.postgres)]
)
def test_case_03_a_server_outlives_its_record(hall, request, how):
    daemon = hall.start()
    (server,) = hall.installed(7)
    address = server.ip
    daemon.stop()
    if how == "a new database":
        hall.daemon.database = request.getfixturevalue("postgres").new_database()
        daemon.reload(hall.text())
    else:
        shutil.rmtree(daemon.state)
    daemon.start()
    assert server.renew().kind == "ack"
    assert daemon.json("install", "--rack", "100")["nodes"] == []
    assert (server.boot(), server.ip, server.state) == ("disk", address, "in-service")


@pytest.mark.parametrize("where", [{"side": "b"}, {"side": "a"}], ids=["its other NIC", "a new mainboard"])
@pytest.mark.parametrize("name", ["db1", "r100-u07"])
def test_case_07_an_imported_server_is_first_heard_by_another_mac(hall, where, name):
    daemon = hall.start()
    import_server(hall, 7, name)
    assert daemon.json("install", "--rack", "100")["covers_unheard"] is False
    assert hall.machine(70, port=7, **where).boot() == "disk"


@pytest.mark.parametrize("slip", ["", "[nodes.r100-u9]\nplatform = 'local'\n"], ids=["lost", "mistyped"])
def test_case_08_a_local_node_leaves_the_site_file(hall, slip):
    rule = "[[rules]]\ncircuit_id = 'Ethernet(?P<port>\\d+)'\nhostname = 'r{rack}-u{port}'\n"
    daemon = hall.start("[nodes.r100-u8]\nplatform = 'local'\n", rule=rule)
    server = hall.machine(8)
    assert server.boot() == "disk"
    assert daemon.reload(hall.text(slip, rule=rule)).returncode == 0
    assert daemon.json("install", "--rack", "100")["nodes"] == []
    assert (server.boot(), server.state) == ("disk", "in-service")


def test_case_09_a_server_that_is_patched_into_an_ordered_port_is_left_alone(hall):
    daemon = hall.start()
    healthy, dead = hall.installed(7, 8)
    daemon.json("install", "r100-u08", "--reinstall", "--yes")
    assert (hall.plug(healthy, 8).boot(), healthy.name, healthy.state) == ("disk", "r100-u08", "in-service")
    assert hall.plug(dead, 9).boot() == "disk", "The order was for it as r100-u08."


@pytest.mark.parametrize("into", ["the same database", "an empty one"])
@pytest.mark.parametrize("whom", [["r100-u07"], ["--rack", "100"]])
def test_case_10_a_restore_revives_no_order(hall, whom, into):
    daemon = hall.start()
    (server,) = hall.waiting(7)
    daemon.json("install", *whom)
    daemon.json("backup", backup := hall.directory / "backup")
    server.carry_out_install()
    if into == "an empty one":
        daemon.json("forget", "r100-u07", "--yes")
    daemon.json("restore", "--force", backup)
    assert [server.boot(), hall.machine(8).boot()] == ["disk", "disk"]
    assert server.state == ("install-failed" if into == "an empty one" else "in-service")
    assert [each["mac"] for each in daemon.json("install", "--rack", "100")["nodes"]] == [mac(8)]


@pytest.mark.parametrize(
    "platform", [INSTALLER, INSTALLER.replace('then = "local"', "").replace("host=", "auto=true h=")]
)
def test_case_11_an_install_that_never_reports_ends_after_three_starts(hall, platform):
    daemon = hall.start(platform=platform)
    (server,) = hall.waiting(7)
    server.order()
    assert [server.boot() for _ in range(5)] == ["installer"] * 3 + ["disk"] * 2
    explained = server.listed
    assert (explained["state"], explained["cause"]) == ("install-failed", "install-failed")
    assert "started installer 3 times and never called its done URL" in explained["message"]
    assert daemon.json("install", "--rack", "100")["nodes"] == [], "It may well be installed."
    server.install()
    assert (server.boot(), server.state) == ("disk", "in-service")


def test_case_12_no_installer_is_served_unless_its_start_is_stored(hall):
    daemon = hall.start()
    (server,) = hall.waiting(7)
    server.order()
    with locked(daemon.directory, daemon.database):
        refused = server.fetch(server.ack.file)
    assert refused.status == 503 and b"kernel" not in refused.body
    wait_for(lambda: server.fetch(server.ack.file).status == 200, "a start that is stored")
    assert server.state == "installing"


def test_case_13_a_rack_in_service_is_not_armed_without_consent(hall):
    daemon = hall.start()
    servers = hall.installed(7, 8)
    said = hall.fails("boot", "--rack", "100", "installer")
    assert "would be wiped: r100-u07, r100-u08" in said and "--yes" in said
    assert [server.boot() for server in servers] == ["disk", "disk"]
    daemon.json("boot", "--rack", "100", "installer", "--yes")
    assert [server.boot() for server in servers] == ["installer", "installer"]


def test_case_25_only_a_machine_that_is_installing_reads_the_answer_file(hall):
    hall.start()
    laptop, server = hall.machine(3), hall.machine(7)
    laptop.lease()
    server.order()

    def reads(machine):
        response = machine.fetch(
            server.args["url"].replace(server.mac.replace(":", "-"), machine.mac.replace(":", "-"))
        )
        assert (ROOT_HASH.encode() in response.body) == (response.status == 200)
        return response.status

    assert server.boot() == "installer"
    assert [reads(server), reads(laptop)] == [200, 403]
    assert server.fetch(server.args["done"], "POST").status == 200
    assert reads(server) == 403
    server.order(reinstall=True, yes=True)
    assert reads(server) == 403, "The old system is still running."


def test_case_27_forget_retires_a_node_whole(hall):
    daemon = hall.start()
    (old,) = hall.installed(7)
    assert "lose their addresses, names and state: r100-u07" in hall.fails("forget", "r100-u07")
    assert old.state == "in-service"
    assert daemon.json("forget", "r100-u07", "--yes")["released"] == [old.ip]
    assert daemon.json("nodes", "--all") == []
    daemon.kill(), daemon.start()
    blank = hall.machine(70, port=7)
    assert (blank.boot(), blank.name, blank.state) == ("disk", "r100-u07", "new")


def test_case_29_nodes_says_in_words_who_will_be_wiped_and_who_waits(hall):
    daemon = hall.start(node("db1", mac(1), "platform = 'local'"))
    hall.waiting(7, 8)
    assert "wiped" not in daemon.run("nodes").stdout
    daemon.json("install", "r100-u07")
    for said in (daemon.run("nodes").stdout, daemon.run("explain", "--rack", "100").stdout):
        assert "1 node (r100-u07) will be wiped at the next boot from the network." in said
        assert "'booter install r100-u07 --cancel'" in said
        assert (
            "1 node (r100-u08) waits for an install order. To give it, run 'booter install r100-u08'." in said
        )
    rows = {line.split()[2]: line for line in daemon.run("nodes").stdout.splitlines()[1:4]}
    assert rows["r100-u07"].endswith("will be wiped: installs installer")
    assert rows["r100-u08"].endswith("waits for an install order") and rows["db1"].endswith("its disk")
    assert "it will be wiped" in daemon.run("explain", "r100-u07").stdout
    assert "waits-for-order: " in (said := daemon.run("explain", "r100-u08").stdout)
    assert "'booter install r100-u08'" in said
