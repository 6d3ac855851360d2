"""Ways round an order or a lock: by another NIC, an edit of the site file, a restore or NAPI."""

import pytest
from aiohttp import web

from tests.support.cluster import FIRST, SECOND, start_head
from tests.support.daemon import wait_for
from tests.support.hall import PORT_7, ROOT_HASH, RULE, boot
from tests.support.machines import INSTALLER, Machine, uuid_of
from tests.support.napi import ADMIN_UUID
from tests.support.packets import UEFI, mac, option82
from tests.support.postgres import locked
from tests.support.sites import BONDED, loopback_rack, loopback_site, network, node, ranges, two_racks

SERVER_UUID = "00000000-cccc-4000-8000-000000000001"
PORT = '[nodes.db1]\nports = [{ switch = "tor-a", circuit_id = "Ethernet7" }]\n'
CHAINED = INSTALLER.replace('then = "local"', 'then = "second"') + (
    '[platforms.second]\nkernel = "linux/vmlinuz"\nargs = "second done={done_url}"\nthen = "local"\n'
)


@pytest.mark.parametrize("order_is", ["standing", "later"])
def test_a_new_mainboard_in_a_locked_server_is_not_wiped(hall, order_is):
    daemon = hall.start()
    if order_is == "standing":
        daemon.json("install", "--rack", "100")
    hall.installed(7)
    daemon.json("lock", "r100-u07")
    board = hall.machine(70, port=7)  # Without the lock this is a replacement, and in service.
    if order_is == "later":
        board.boot()
        daemon.json("install", "--rack", "100")
    assert board.boot() == "disk"


@pytest.mark.parametrize("command", [("lock",), ("install", "--cancel")], ids=["lock", "cancel"])
def test_a_locked_or_spared_machine_is_not_wiped_by_its_other_nic(hall, command):
    daemon = hall.start(rule="")
    daemon.json("install", "--rack", "100")
    first, second = hall.machine(1, 7, "a", board=1), hall.machine(2, 7, "b", board=1)
    first.lease(first.firmware)
    daemon.json(*command, first.mac)
    assert (first.boot(), second.boot()) == ("disk", "disk")


def two_nics_in_service(hall):
    first, second = hall.machine(1, 7, "a", board=1), hall.machine(2, 7, "b", board=1)
    first.install()
    second.lease()  # The installed system runs DHCP on both NICs.
    assert (first.boot(), second.boot()) == ("disk", "disk")
    return first, second


def test_a_lock_covers_a_second_nic_that_the_system_used_first(hall):
    daemon = hall.start(rule="")
    first, second = two_nics_in_service(hall)
    daemon.json("lock", first.mac)
    daemon.json("install", "--rack", "100", "--reinstall", "--yes")
    assert (first.boot(), second.boot()) == ("disk", "disk")


def test_a_racks_reinstall_wipes_a_server_with_two_nics_once(hall):
    daemon = hall.start(rule="")
    first, second = two_nics_in_service(hall)
    daemon.json("install", "--rack", "100", "--reinstall", "--yes")
    first.carry_out_install()
    assert (first.boot(), second.boot()) == ("disk", "disk")


@pytest.mark.parametrize("declared", ["", PORT], ids=["control", "empty-port"])
def test_a_racks_order_spares_the_uuid_of_a_server_on_a_declared_port_too(hall, declared):
    daemon = hall.start(declared + 'ip = "127.65.100.10"\n' * bool(declared))
    hall.machine(1, 3, rack=222).install()
    daemon.json("install", "--rack", "100")
    assert hall.machine(2, 7, board=1).boot() == "disk"  # The server, moved and cabled by its other NIC.


def test_boot_rack_asks_before_it_wipes_a_server_by_its_other_nic(hall):
    daemon = hall.start()
    hall.installed(7)
    other = hall.machine(2, 8, board=7)
    other.boot()
    daemon.json("lock", "r100-u07")
    daemon.run("boot", "--rack", "100", "installer")
    assert other.boot() == "disk"


def test_an_order_ends_when_the_site_file_makes_its_machine_another_node(hall):
    daemon = hall.start(node("web1", mac(1)), node("db1", mac(2)), rule="")
    first, _ = hall.installed(1, 2)
    daemon.json("lock", "db1")
    daemon.json("install", "web1", "--reinstall", "--yes")
    assert daemon.reload(hall.text(node("web1", mac(2)), node("db1", mac(1)), rule="")).returncode == 0
    assert (first.boot(), first.name) == ("disk", "db1")


@pytest.mark.parametrize("where", ["control", "rack", "empty-port"])
def test_platform_local_in_the_site_file_stops_an_order(hall, where):
    before = {"control": node("db1", mac(7)), "rack": "[racks.100]\n", "empty-port": PORT}[where]
    daemon = hall.start(before, rule="")
    server = hall.machine(7)
    daemon.json("install", "db1") if where == "empty-port" else server.order()
    assert daemon.reload(hall.text(before + 'platform = "local"\n', rule="")).returncode == 0
    assert server.boot() == "disk"


def test_a_lock_outlasts_its_nic_being_declared_in_a_bond(hall):
    daemon = hall.start(rule="")
    (server,) = hall.waiting(2)
    daemon.json("lock", server.mac)
    bond = f"""interfaces = [{{ name = "eth0" }}, {{ name = "eth1", mac = "{mac(2)}" }},
      {{ name = "bond0", bond = ["eth0", "eth1"], networks = ["admin"] }}]"""
    assert daemon.reload(hall.text(node("db1", mac(1), bond), rule="")).returncode == 0
    server.boot()
    daemon.json("install", "--rack", "100")
    assert server.boot() == "disk"


def test_a_restore_keeps_the_lock_and_mark_of_an_empty_port(hall):
    daemon = hall.start(PORT + 'ip = "127.65.100.10"\n', rule="")
    daemon.json("backup", hall.directory / "backup")
    daemon.json("mark", "db1", "in-service"), daemon.json("lock", "db1")
    daemon.json("restore", hall.directory / "backup", "--force")
    daemon.json("install", "--rack", "100")
    assert hall.machine(7).boot() == "disk"


def test_a_machine_between_two_chained_installers_is_not_new(hall):
    daemon = hall.start(platform=CHAINED)
    (server,) = hall.installed(7)
    daemon.json("install", "r100-u07", "--cancel")
    assert server.state == "install-failed"


def test_an_installing_machine_that_becomes_another_node_has_no_order(hall):
    daemon = hall.start(PORT)
    daemon.json("mark", "db1", "in-service")
    server = hall.machine(8).order()
    assert server.boot() == "installer"
    assert (hall.plug(server, 7).boot(), server.name) == ("disk", "db1")


def test_import_puts_an_installing_machine_in_service(hall):
    daemon = hall.start(rule="")
    server = hall.machine(7).order()
    server.boot()
    (sheet := hall.directory / "servers.csv").write_text(f"mac,ip,hostname\n{server.mac},{server.ip},db1\n")
    daemon.json("import", sheet)
    assert server.boot() == "disk"


def test_the_files_of_a_denied_installer_are_denied_too(hall):
    platform = INSTALLER.replace('then = "local"', "")
    hall.start(node("db1", mac(7), 'args = "auto=true"'), platform=platform, rule="")
    server = hall.machine(7)
    server.lease(server.firmware)
    url = server.lease(server.ipxe).file
    assert server.fetch(url).status == 403
    files = hall.machine(8)
    files.boot()
    path = files.args["url"].replace(files.mac, server.mac)
    for sep in "-", "":
        path = path.replace(files.mac.replace(":", sep), server.mac.replace(":", sep))
    assert ROOT_HASH.encode() not in server.fetch(path).body


def test_a_full_disk_does_not_leave_an_order_with_a_nic_in_another_machine(hall):
    daemon = hall.start(rule="")
    server = hall.machine(7).order()
    server.tell(uuid_of(99))
    with locked(daemon.directory, daemon.database):
        fields = {"ip": server.ip, "server": daemon.address, "options": server.ipxe}
        server.relay.send("request", server.mac, **fields)
        daemon.logged("refused", server.mac, "inventory-unavailable")
    wait_for(lambda: server.relay.ask("request", server.mac, seconds=1, **fields), "an ACK")
    assert server.boot() == "disk"


def test_release_asks_before_it_renumbers_a_pinned_server_in_service(hall):
    manta = network("manta_rack_100", "172.20.100", "vlan_id = 102")
    daemon = hall.start(manta, node("db1", mac(7), f'ip = "127.65.100.10"\n{BONDED}'), rule="")
    hall.installed(7)
    result = daemon.run("release", "db1")
    assert result.returncode == 1, result.stdout


def test_forget_names_every_nic_that_it_forgets(hall):
    hall.start(node("db1", mac(1)), rule="")
    first, second = hall.machine(1, 7, "a", board=1), hall.machine(2, 7, "b", board=1)
    first.install(), second.boot()
    said = hall.fails("forget", second.mac)
    assert "db1" in said and second.mac in said


def test_a_locked_server_keeps_its_name_when_it_is_heard_in_another_rack(hall):
    daemon = hall.start(PORT, rule="")
    (server,) = hall.installed(7)
    daemon.json("lock", "db1")
    hall.plug(server, 9, rack=222).boot()
    successor = hall.machine(8, 7)
    successor.boot()
    assert successor.name != "db1"


async def test_a_repaired_server_does_not_take_the_address_of_its_running_replacement(head):
    await head.start(two_racks(RULE))
    name, address = await boot(head, 1)
    assert await boot(head, 2) == (name, address)
    await head.lease(mac(2), [], **PORT_7)
    head.answering.add(address)
    head.now += 10 * 86400
    bench = PORT_7 | {"info": option82("Ethernet40", "tor-a")}
    await head.ask("request", mac(1), ip=address, options=[], **bench)  # dhclient's INIT-REBOOT
    assert (await head.held()).get(mac(2)) == {address}


async def test_a_locked_machines_lease_is_not_reclaimed(head):
    text = two_racks("[leases]\nreclaim_after_days = 7\n", rack_100=ranges("192.168.100", 10, 10))
    await head.start(text)
    address = (await head.lease(mac(1), [])).ip
    await head.inventory.machines.change(mac(1), lambda machine: machine.locked())
    head.now += 40 * 86400
    if offer := await head.ask("discover", mac(2), options=UEFI, giaddr="192.168.100.1", circuit="100"):
        await head.lease(mac(2))
    assert (await head.held()).get(mac(1)) == {address}, offer


def server_nic(number):
    owner = {"belongs_to_type": "server", "belongs_to_uuid": SERVER_UUID, "owner_uuid": ADMIN_UUID}
    return owner | {"mac": mac(number), "primary": False, "state": "running"}


@pytest.fixture
def napi_site(napi, start_daemon, relay_for, tmp_path):
    """NAPI without CNAPI. A server in production has its address there, and booter has not heard it yet."""

    def start(*sections):
        key = napi.add_network("admin_rack_100", "127.65.100")
        napi.add_network("admin_rack_222", "127.65.222")
        napi.nics[mac(1)] = server_nic(1) | {
            "ip": "127.65.100.101",
            "network_uuid": key,
            "nic_tag": "admin_rack_100",
            "nic_tags_provided": ["admin_rack_100"],
        }
        (tmp_path / "answers.j2").write_text("x")
        daemon = start_daemon(loopback_site(napi.section, *sections, platform=INSTALLER))
        return daemon, Machine(daemon, relay_for(daemon, 100), mac(1))

    return start


def test_napi_install_rack_spares_servers_that_napi_has_and_booter_has_not_heard(napi_site):
    daemon, server = napi_site()
    said = daemon.run("install", "--rack", "100").stdout
    assert server.boot() == "disk", said


def test_napi_install_of_a_declared_server_needs_reinstall(napi_site):
    daemon, server = napi_site(node("db1", mac(1)))
    said = daemon.run("install", "db1").stdout
    assert server.boot() == "disk", said


def test_napi_a_rescue_order_leaves_a_server_in_service(napi_site):
    daemon, server = napi_site()
    daemon.json("boot", "--rack", "100", "rescue"), daemon.json("boot", "--rack", "100", "--clear")
    assert (server.boot(), server.state) == ("disk", "in-service")


def test_napi_a_servers_other_nic_is_not_new(napi, napi_site):
    daemon, server = napi_site()
    napi.nics[mac(2)] = server_nic(2)
    server.boot()
    other = Machine(daemon, server.relay, mac(2))
    other.boot()
    daemon.json("install", "--rack", "100")
    assert other.boot() == "disk"


def test_napi_move_refuses_a_locked_server(napi, napi_site):
    daemon, server = napi_site()
    server.boot()
    daemon.json("lock", server.mac)
    daemon.run("move", server.mac, "222")
    assert napi.nics[server.mac]["ip"] == "127.65.100.101"


def test_napi_lock_rack_does_not_succeed_in_silence_while_napi_is_down(napi, napi_site):
    daemon, _ = napi_site()
    napi.faults = {"/nics": lambda: web.Response(status=500)}
    result = daemon.run("lock", "--rack", "100")
    assert result.returncode == 1 and "inventory-unavailable" in result.stderr


def test_napi_a_server_that_boots_first_is_in_service(napi_site):
    daemon, server = napi_site()
    server.boot()
    daemon.json("install", "--rack", "100")
    assert (server.boot(), server.state) == ("disk", "in-service")


@pytest.mark.only_on("postgres")
def test_a_racks_order_covers_an_arrival_at_the_other_head(tmp_path, cleanup, database, relay_for):
    text = loopback_site(loopback_rack(100), platform=INSTALLER)
    first, second = (start_head(tmp_path, cleanup, text, database, each) for each in (FIRST, SECOND))
    relay = relay_for(second, 100)
    first.json("install", "--rack", "100")
    early, late = Machine(second, relay, mac(1)), Machine(second, relay, mac(2))
    early.lease(early.firmware)
    second.json("nodes")  # A command makes it hear the other head.
    assert (late.boot(), early.boot()) == ("installer", "installer")
