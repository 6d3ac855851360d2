"""then, the done URL, `booter boot`, and a kernel for each architecture."""

import shutil

import pytest

from booter.model.machine import RETRY_SECONDS, BootOrder
from booter.model.machine import Machine as Stored
from tests.support.daemon import wait_for
from tests.support.machines import ANSWERS, INSTALLER, Machine
from tests.support.napi import ADMIN_UUID
from tests.support.packets import BIOS, IPXE, UEFI, mac
from tests.support.postgres import locked
from tests.support.sites import (
    FREE_PORTS,
    loopback_rack,
    loopback_site,
    network,
    node,
    only_fault,
    two_racks,
)

ARM = [("vendor_class_id", b"PXEClient:Arch:00011:UNDI:003000"), (93, b"\0\x0b")]
ARM_IPXE = [*ARM, *IPXE[2:]]


def text_with(*sections, platform=INSTALLER, **keys):
    racks = loopback_rack(100), loopback_rack(222)
    return loopback_site(*racks, node("cn1", mac(1)), *sections, platform=platform, **keys)


@pytest.fixture
def start(start_daemon, relay_for, tmp_path):
    def start(*sections, **keys):
        (tmp_path / "answers.j2").write_text(ANSWERS)
        daemon = start_daemon(text_with(*sections, **keys))
        places = (1, 100), (2, 100), (3, 222)
        return daemon, *(Machine(daemon, relay_for(daemon, rack), mac(n)) for n, rack in places)

    return start


@pytest.mark.parametrize("method", ["POST", "GET"])
def test_a_node_installs_until_it_calls_its_done_url_and_a_crash_does_not_undo_that(start, method):
    daemon, cn1, other, _ = start()
    cn1.order(), other.order()
    assert [cn1.boot(), cn1.boot(), cn1.listed["stage"]] == ["installer", "installer", "installing"]
    assert "has yet to call its done URL" in cn1.listed["message"]
    assert cn1.fetch(cn1.args["done"], method).status == 200
    daemon.kill()
    (daemon.state / "journal.db").unlink()
    daemon.start()

    assert [cn1.boot(), other.boot()] == ["disk", "installer"]
    listed = [(each["stage"], each["platform"], each["installed"]) for each in daemon.json("nodes")]
    assert listed == [("installed", "local", "installer"), ("installing", "installer", None)]
    assert "it has installed installer" in daemon.run("explain", "cn1").stdout


@pytest.mark.parametrize("policy", ["owner", "anyone"])
def test_only_the_node_itself_can_call_its_done_url(start, policy):
    daemon, cn1, other, stranger = start()
    daemon.reload(text_with().replace("[server]", f'[server]\nnode_files = "{policy}"'))
    cn1.order().boot(), other.order().boot()
    stranger.ip = "127.0.0.1"
    for caller in (other, stranger):
        assert [caller.fetch(cn1.args["done"], each).status for each in ("GET", "POST")] == [403, 403]
        assert caller.fetch(cn1.args["url"]).status == (403 if policy == "owner" else 200)
    assert [cn1.fetch(cn1.args["done"], "HEAD").status, cn1.fetch(cn1.args["url"], "POST").status] == [
        405,
        405,
    ]
    assert [cn1.boot(), other.boot()] == ["installer", "installer"]


@pytest.mark.parametrize(
    "old, new",
    [
        ('then = "local"', ""),
        ("installer", "renamed"),
        ('platform = "installer"', 'platform = "rescue"'),
        ("nodes.cn1", "nodes.web1"),
        (f'"{mac(1)}"', f'"{mac(9)}"\ninterfaces = [{{ name = "a" }}, {{ name = "b", mac = "{mac(1)}" }}]'),
    ],
)
def test_no_edit_of_the_site_file_reinstalls(start, old, new):
    daemon, cn1, *_ = start()
    cn1.install()
    assert daemon.reload(text_with().replace(old, new)).returncode == 0
    assert cn1.boot() == "disk"


def test_nor_does_a_new_mac_in_the_site_file_a_lost_lease_or_a_move(start):
    daemon, cn1, other, far = start()
    cn1.install(), other.install()
    daemon.reload(text_with().replace(mac(1), mac(9)))
    cn1.mac = mac(9)
    assert daemon.run("release", other.mac, "--yes").returncode == 0
    assert [cn1.boot(), other.boot()] == ["disk", "disk"]
    other.relay = far.relay
    assert other.boot() == "disk"


def test_a_reinstall_lasts_until_its_own_done_call(start):
    daemon, cn1, *_ = start()
    cn1.install()
    assert "installer" in daemon.run("boot", "CN1", "Installer").stdout
    assert cn1.fetch(cn1.args["done"]).status == 200, "a late copy of the last one"
    assert cn1.fetch(cn1.ack.file, "HEAD").status == cn1.fetch(cn1.args["done"]).status == 200
    daemon.kill(), daemon.start()
    assert cn1.boot() == "installer"
    cn1.carry_out_install()
    assert (cn1.boot(), cn1.listed["order"]) == ("disk", None)


def test_an_order_lasts_until_it_is_cleared_which_reinstalls_nothing(start):
    daemon, cn1, *_ = start()
    cn1.install()
    daemon.json("boot", mac(1).replace(":", "-"), "rescue")
    assert [cn1.boot(), cn1.boot(), cn1.listed["stage"]] == ["rescue", "rescue", "initrd"]
    assert daemon.json("boot", "cn1", "--clear")["nodes"][0]["platform"] == "local"
    assert cn1.boot() == "disk"


def test_once_outlasts_retries_and_a_restart_and_ends_with_the_last_download(start):
    daemon, cn1, *_ = start()
    cn1.install()
    assert "rescue (once)" in daemon.run("boot", "cn1", "rescue", "--once").stdout
    cn1.lease()  # the installed system, before its reboot
    assert [cn1.script(), cn1.script()] == ["rescue", "rescue"]
    assert cn1.fetch("/linux/vmlinuz").status == 200
    daemon.kill(), daemon.start()
    assert [cn1.boot(), cn1.boot()] == ["rescue", "disk"]


def test_once_with_another_servers_files_ends_when_its_system_asks_for_a_lease(start):
    daemon, cn1, *_ = start('[platforms.far]\nchain = "http://other/rescue?mac={mac}&id=${uuid}"')
    daemon.json("boot", "cn1", "far", "--once")
    assert [cn1.script(), cn1.script()] == ["rescue", "rescue"]
    assert cn1.text == f"#!ipxe\nchain http://other/rescue?mac={mac(1)}&id=${{uuid}}\n"
    cn1.lease()
    assert (cn1.script(), cn1.state) == ("disk", "new")


@pytest.mark.parametrize("is_followed", [False, True])
def test_once_that_booter_cannot_follow_lapses(is_followed):
    machine = Stored(mac(1), boot_order=BootOrder("local", once=True))
    for now in (1000, 1100):
        machine = machine.given_script(None, is_followed=is_followed, now=now)
    assert machine.as_of(1000 + RETRY_SECONDS).boot_order
    assert bool(machine.as_of(1001 + RETRY_SECONDS).boot_order) == is_followed


def test_a_racks_order_reaches_its_machines_and_no_bmc_or_other_rack(start, relay_for):
    daemon, cn1, other, far = start(network("bmc_rack_100", "127.66.100", "dhcp = true"))
    for each in (cn1, other, far):
        each.install()
    relay_for(daemon, 100, "127.66.100.1").lease(mac(4), options=[])
    status, answer = daemon.api("POST", "/v1/boot", '{"rack": "100", "platform": "rescue"}')
    assert (status, [each["mac"] for each in answer["nodes"]]) == (200, [mac(1), mac(2)])
    assert [each.boot() for each in (cn1, other, far)] == ["rescue", "rescue", "disk"]
    daemon.json("boot", "--rack", "100", "--clear")
    assert other.boot() == "disk"


def test_then_may_lead_to_another_platform_and_a_second_call_skips_nothing(start):
    platform = INSTALLER.replace('then = "local"', 'then = "rescue"') + 'then = "local"'
    _, cn1, *_ = start(platform=platform)
    cn1.install()
    done = cn1.args["done"]
    assert (cn1.fetch(done).status, cn1.boot()) == (200, "rescue")
    assert (cn1.fetch(done).status, cn1.boot()) == (200, "disk")


def test_an_order_whose_platform_has_gone_boots_the_disk(start):
    daemon, cn1, *_ = start()
    daemon.json("boot", "cn1", "rescue")
    assert "no platform any more" in daemon.reload(text_with().replace("s.rescue", "s.other")).stderr
    assert cn1.boot() == "disk"


def test_bad_orders(start):
    daemon, *_ = start()
    for args, status, hint in [
        (["cn1", "ubuntu"], 1, "installer, rescue, local"),
        (["cn9", "rescue"], 1, "cn1"),
        ([mac(9), "rescue"], 1, "has not been heard"),
        (["--rack", "7", "rescue"], 1, "100, 222"),
        (["--rack", "222", "rescue"], 1, "no node yet"),
        (["cn1"], 2, "PLATFORM"),
        (["cn1", "rescue", "--clear"], 2, "PLATFORM"),
        (["cn1", "--clear", "--once"], 2, "PLATFORM"),
    ]:
        result = daemon.run("boot", *args)
        assert result.returncode == status and hint in result.stderr, args
    assert daemon.json("nodes")[0]["order"] is None


def test_a_done_call_that_cannot_be_stored_is_an_error(start):
    daemon, cn1, *_ = start()
    cn1.order().boot()
    with locked(daemon.directory, daemon.database):
        assert cn1.fetch(cn1.args["done"]).status == 503
    wait_for(lambda: cn1.fetch(cn1.args["done"]).status == 200, "a call that is stored")
    assert cn1.boot() == "disk"


def test_with_napi_alone_a_node_installs_once_too(napi, start_daemon, relay_for, tmp_path):
    napi.add_network("admin_rack_100", "127.65.100")
    (tmp_path / "answers.j2").write_text("{{ networks.admin.gateway }}")
    settings = f'[napi]\nurl = "{napi.url}"\nadmin_uuid = "{ADMIN_UUID}"'
    daemon = start_daemon(loopback_site(settings, platform=INSTALLER))
    machine = Machine(daemon, relay_for(daemon, 100), mac(1))
    assert (machine.boot(), machine.state, machine.order().boot()) == ("disk", "new", "installer")
    assert machine.fetch(machine.args["url"]).body == b"127.65.100.1"
    assert machine.fetch(machine.args["done"]).status == 200
    daemon.kill(), daemon.start()
    assert machine.boot() == "disk"
    assert "change it there" in daemon.run("replace", mac(1), mac(2)).stderr
    daemon.stop()
    shutil.rmtree(daemon.state)
    daemon.start()
    assert (machine.boot(), machine.state) == ("disk", "in-service"), "NAPI had its address before."


def test_each_architecture_gets_its_own_kernel_and_never_anothers(start):
    arm64 = 'arm64 = { kernel = "arm/Image" }\nthen = "local"'
    daemon, cn1, other, _ = start(platform=INSTALLER.replace('then = "local"', arm64))
    assert "no loader for arm64" in daemon.run("check").stderr
    cn1.order().script(ARM, ARM_IPXE), other.order().script(BIOS, [*BIOS, *IPXE[2:]])
    assert "/arm/Image host=cn1 " in cn1.text and "linux/" not in cn1.text and "linux/vmlinuz" in other.text
    daemon.kill(), daemon.start()
    assert "/arm/Image" in daemon.run("show", "cn1", "--format", "ipxe").stdout

    assert "no-kernel-for-arch" in daemon.run("boot", "cn1", "rescue").stderr
    assert cn1.fetch(cn1.ack.file).status == 404
    cn1.lease(ARM)
    assert cn1.relay.ask("discover", cn1.mac, seconds=0.5, options=ARM_IPXE) is None
    assert cn1.listed["reason"] == "no-kernel-for-arch" and "add arm64 = " in cn1.listed["message"]
    daemon.json("boot", "cn1", "local")
    assert cn1.script(ARM, ARM_IPXE) == "disk"


@pytest.mark.parametrize(
    "keys, problem",
    [
        ('kernel = "k"\nthen = "locl"', "no such platform"),
        ('kernel = "k"\nthen = "a"', "would never end"),
        ('kernel = "k"\nchain = "http://x/y"', "kernel: has no effect beside chain"),
        ('chain = "boot.ipxe"', "not a URL"),
        ('chain = "http://x/ && shell"', "not a URL"),
        ('arm64 = { initrd = ["i"] }', "arm64.kernel: missing"),
        ('kernel = "k"\narm46 = { kernel = "k" }', "did you mean arm64?"),
        ('kernel = "k"\nfiles = { preseed.cfg = "p.j2" }', 'needs quotes, as in "preseed.cfg"'),
        ('kernel = "k"\nfiles = { "../x" = "p.j2" }', "a file's name is"),
        ('args = "quiet"', "kernel: missing"),
    ],
)
def test_faults(tmp_path, keys, problem):
    assert problem in only_fault(tmp_path, two_racks(platform=f"[platforms.a]\n{keys}\n"))


def board(number):
    uuid = (97, b"\0" + bytes(range(number, number + 16)))
    return [*UEFI, uuid], [*IPXE, uuid]


@pytest.mark.parametrize("how", ["installed", "held", "declared local"])
def test_firmware_that_goes_on_to_its_other_nic_does_not_get_the_installer_there(start, how):
    daemon, cn1, other_nic, stranger = start()
    stranger.relay = cn1.relay
    daemon.json("install", "--rack", "100")
    assert cn1.script(*board(1)) == "installer"
    if how == "installed":
        cn1.fetch(cn1.args["done"])
    elif how == "held":
        daemon.json("boot", "cn1", "local")
    else:
        daemon.reload(text_with().replace("[nodes.cn1]", '[nodes.cn1]\nplatform = "local"'))
    daemon.kill(), daemon.start()
    assert [other_nic.script(*board(1)), stranger.script(*board(2))] == ["disk", "installer"]
    daemon.logged(mac(2), "has the firmware UUID of", f"booter mark {mac(2)} new")
    daemon.json("mark", mac(2), "new")
    assert other_nic.order().script(*board(1)) == "installer"


@pytest.mark.parametrize("is_installed", [True, False])
def test_an_install_or_an_order_follows_its_node_through_one_edit_after_another(start, is_installed):
    daemon, cn1, *_ = start()
    cn1.install() if is_installed else daemon.json("boot", "cn1", "local")
    text = text_with()
    for old, new in (mac(1), mac(8)), ("cn1", "web1"), (mac(8), mac(9)):
        daemon.reload(text := text.replace(old, new))
    cn1.mac = mac(9)
    assert (cn1.boot(), bool(cn1.listed["order"])) == ("disk", not is_installed)
    daemon.json("boot", "web1", "--clear")
    daemon.reload(text)
    assert (cn1.boot(), cn1.state, cn1.listed["order"]) == ("disk", "in-service", None)


def test_an_install_order_does_not_follow_its_node_to_another_mac(start):
    daemon, cn1, *_ = start()
    cn1.order()
    daemon.reload(text_with().replace(mac(1), mac(9)))
    assert cn1.boot() == "disk"
    cn1.mac = mac(9)
    assert cn1.boot() == "disk"


def test_a_platform_that_is_renamed_during_an_install_still_ends(start):
    daemon, cn1, *_ = start()
    cn1.order().boot()
    daemon.reload(text_with().replace("installer", "renamed"))
    assert (cn1.fetch(cn1.args["done"]).status, cn1.boot()) == (200, "disk")


def test_another_clients_look_at_the_script_does_not_begin_an_order(start):
    daemon, cn1, other, _ = start(server=f'{FREE_PORTS}node_files = "anyone"')
    cn1.install(), other.lease()
    daemon.json("boot", "cn1", "rescue", "--once")
    assert other.fetch(cn1.ack.file).status == 200
    cn1.lease()
    assert cn1.boot() == "rescue"
