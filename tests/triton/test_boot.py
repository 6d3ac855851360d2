"""From a MAC to its scripts and networking.json."""

import hashlib
import json

import pytest

from tests.support.napi import ADMIN_UUID
from tests.support.packets import BIOS, IPXE, UEFI, mac
from tests.support.triton import LINUX, NEWER, SECRET, SMARTOS, bootfs, menu_name, module, script_name

BASE = "http://${next-server}"
ARCHIVE = f"os/{SMARTOS}/platform/i86pc/amd64/boot_archive"
CONSOLE = 'console=ttyb,ttyb-mode="115200,8,n,1,-"'
RABBIT = f"rabbitmq=guest:{SECRET}:mq:5672"


def properties(script):
    return script.splitlines()[1].split(" -B ")[1]


def networking(dc, number):
    return json.loads(dc.text(bootfs(mac(number))))


def test_smartos_script(dc):
    dc.add_server(1, kernel_flags={"-v": True, "-m": "verbose"}, boot_modules=[module("etc/motd")])
    dc.put(f"{ARCHIVE}.hash")
    dc.start()
    assert dc.boot(1).split("\n") == [
        "#!ipxe",
        f"kernel {BASE}/os/{SMARTOS}/platform/i86pc/kernel/amd64/unix -m verbose -v -B "
        f"hostname=cn1,{RABBIT},admin_rack_1_nic={mac(1)},{CONSOLE}",
        f"module {BASE}/{ARCHIVE} type=rootfs name=ramdisk",
        f"module {BASE}/{ARCHIVE}.hash type=hash name=ramdisk",
        f"module {BASE}/bootfs/525400000001/networking.json type=file name=networking.json ",
        f"module {BASE}/bootfs/525400000001/networking.json.hash type=hash name=networking.json ",
        f"module {BASE}/bootfs/525400000001/etc/motd type=file name=etc/motd ",
        "boot",
    ]
    text = dc.get(bootfs(mac(1))).body
    assert dc.text(bootfs(mac(1), "networking.json.hash")) == hashlib.sha1(text).hexdigest()


def test_grub_menu_has_a_debugger_entry_and_a_bare_rescue_entry(dc):
    dc.add_server(1, kernel_flags={"-v": True, "-d": False}, serial="ttyc")
    dc.put(f"{ARCHIVE}.hash")
    dc.start()
    header, normal, kmdb, rescue = (each.splitlines() for each in dc.text(menu_name(mac(1))).split("\n\n"))
    assert "variable os_console ttyc" in header and header[4].startswith("serial --unit=2 ")
    assert "/unix -v -B " in normal[1] and "/unix -k -v -B " in kmdb[1]
    assert ",noimport=true,console=${os_console}," in rescue[1]
    assert (len(normal), normal[2:], rescue[2:]) == (6, kmdb[2:], normal[2:3])


def test_linux_script_names_the_router_only_in_a_rack(dc):
    dc.add_server(1, platform=LINUX, kernel_flags={"-k": True})
    dc.add_server(2, tag="admin", platform=LINUX)
    dc.start()
    images = f"os/{LINUX}/platform/x86_64"
    assert dc.boot(1).split("\n")[:4] == [
        "#!ipxe",
        f"kernel /{images}/vmlinuz boot=live console=tty0 console=ttyS1,115200n8 BOOTIF=01-52-54-00-00-00-01 "
        f"ip=127.65.1.101::127.65.1.1:255.255.255.0:: hostname=cn1 {RABBIT} admin_rack_1_nic={mac(1)} "
        f"fetch=http://127.64.0.9/{images}/filesystem.squashfs",
        f"initrd http://127.64.0.9/{images}/initrd",
        "module http://127.64.0.9/extra/joysetup/node.config /etc/node.config",
    ]
    assert " ip=127.64.0.102:::255.255.255.0:: " in dc.text(script_name(mac(2)))


def test_platform_that_cnapi_does_not_list_is_smartos(dc):
    dc.add_server(1, platform="20200101T000000Z")
    dc.start()
    assert "/os/20200101T000000Z/platform/i86pc/" in dc.boot(1)


@pytest.mark.parametrize("case", ["new", "not-in-cnapi", "empty-answer"])
def test_default_parameters(dc, case):
    if case != "new":
        server = dc.add_server(1)
        dc.cnapi.boot.pop(server) if case == "not-in-cnapi" else dc.cnapi.boot[server].clear()
    dc.start()
    script = dc.boot(1)
    assert NEWER in script and properties(script) == f"{RABBIT},admin_rack_1_nic={mac(1)},{CONSOLE}"
    assert "hostname" not in networking(dc, 1)


def test_server_that_is_not_set_up_is_found_by_its_hostname(dc):
    dc.add_server(1)
    dc.cnapi.servers[0]["hostname"] = "52-54-00-00-00-01"
    dc.napi.nics[mac(1)] |= {"belongs_to_uuid": ADMIN_UUID, "belongs_to_type": "other"}
    dc.start()
    assert SMARTOS in dc.boot(1)


def test_tags_name_their_links_and_cnapis_own_value_wins(dc):
    dc.napi.add_tag("manta")
    server = dc.add_server(1, kernel_args={"manta_nic": "net7", "smt": False, "cpus": 4})
    dc.add_nic(server, 2, ["external", "manta"])
    dc.add_nic(server, 3, ["external"])
    dc.start()
    assert properties(dc.boot(1)) == (
        f"hostname=cn1,{RABBIT},manta_nic=net7,smt=false,cpus=4,"
        f"admin_rack_1_nic={mac(1)},external_nic={mac(2)},{CONSOLE}"
    )
    tags = {tag["name"]: tag["mac"] for tag in networking(dc, 1)["nictags"]}
    assert tags == {"admin_rack_1": mac(1), "external": mac(3), "manta": mac(2)}


def test_aggregation_takes_the_place_of_its_members(dc):
    server = dc.add_server(1)
    dc.add_nic(server, 2, ["external"])
    dc.aggregate(server, [1, 2], ["admin_rack_1"])
    dc.start()
    assert properties(dc.boot(1)) == (
        f'hostname=cn1,{RABBIT},admin_rack_1_nic=aggr0,aggr0_aggr="{mac(1)},{mac(2)}",'
        f"aggr0_lacp_mode=passive,{CONSOLE}"
    )
    document = networking(dc, 1)
    assert document["nictags"][0]["mac"] == "aggr0"
    assert document["aggregations"] == list(dc.napi.aggregations.values())


def test_boot_nic_is_the_admin_nic_when_nothing_provides_an_admin_tag(dc):
    dc.add_server(1)
    del dc.napi.nics[mac(1)]["nic_tags_provided"]
    dc.start()
    assert f",admin_nic={mac(1)}," in dc.boot(1)
    assert networking(dc, 1)["nictags"][0]["mac"] == mac(1)


def test_networking_json_starts_with_the_admin_nic_whichever_boots(dc):
    server = dc.add_server(1)
    dc.add_nic(server, 2, [], on="admin_rack_1")
    dc.napi.nics[mac(1)] |= {"resolvers": ["10.0.0.53"], "routes": {"10.9.0.0/16": "127.65.1.2"}}
    dc.napi.nics[mac(2)] |= {"resolvers": ["10.0.0.54", "10.0.0.53"], "routes": {"10.9.0.0/16": "127.65.1.3"}}
    dc.start(datacenterName="west", dnsDomain="dc.example")
    dc.boot(2)
    assert list(networking(dc, 2).items())[1:] == [
        ("admin_tag", "admin_rack_1"),
        ("resolvers", ["10.0.0.53", "10.0.0.54"]),
        ("routes", {"10.9.0.0/16": "127.65.1.3"}),
        ("vnics", [dc.napi.nics[mac(1)], dc.napi.nics[mac(2)]]),
        ("dns_domain", "dc.example"),
        ("hostname", "cn1"),
        ("datacenter_name", "west"),
        ("aggregations", []),
    ]


def test_underlay_rule_needs_the_overlay_on_and_portolan_set(dc):
    dc.napi.add_network("under", "10.7.0", in_pool=False)
    dc.add_nic(dc.add_server(1), 2, ["under"], on="under", underlay=True)
    on = {"enabled": True, "portolan": "svp.example", "underlayNicTag": "under", "defaultOverlayMTU": 8000}
    dc.start(overlay=on)
    document = networking(dc, 1)
    assert document["vnics"][1]["overlay_nic_tags_provided"] == ["sdc_overlay"]
    assert document["nictag_rules"] == {
        "sdc_overlay": "-e vxlan -s svp -p svp/host=svp.example -p svp/underlay_ip=10.7.0.102 "
        "-p vxlan/listen_ip=10.7.0.102 -p mtu=8000"
    }
    for off in ({"enabled": False}, {"portolan": ""}, {"underlayNicTag": "other"}):
        dc.reload(overlay=on | off)
        dc.boot(1)
        assert "overlay" not in dc.text(bootfs(mac(1)))


def test_keys_that_change_the_script(dc):
    dc.add_server(1)
    dc.put(f"{ARCHIVE}.hash")
    dc.start(ipxeHTTP=False, disableHash=True)
    script = dc.boot(1)
    assert "http" not in script and script.count("tftp://${next-server}/") == 4
    assert "boot_archive.hash" not in script and "networking.json.hash" in script
    dc.reload(disableBootTimeFiles=True)
    assert "bootfs" not in dc.boot(1) + dc.text(menu_name(mac(1)))
    assert dc.get(bootfs(mac(1))).status == 200


def test_keys_that_change_the_reply(dc):
    dc.start(chainloadGrub=True, leaseTime=600)
    relay = dc.relay()
    assert [relay.lease(mac(1), options=each).file for each in (BIOS, UEFI, IPXE)] == [
        "pxegrub",
        "snponly.efi",
        "boot.ipxe.01525400000001",
    ]
    assert relay.lease(mac(1)).options["lease_time"] == 600
    assert relay.lease(mac(2), options=[("vendor_class_id", b"SUNW.i86pc")]).file == "pxegrub"
    assert "reason=unknown-node" in dc.refusal(3, options=())
    dc.reload(allowMissingClassID=True)
    assert relay.lease(mac(3), options=()).file == "undionly.kpxe"


def test_files_are_those_that_the_script_was_made_with(dc):
    server = dc.add_server(1, boot_modules=[module("conf", b"old")])
    dc.start()
    dc.boot(1)
    dc.cnapi.boot[server]["boot_modules"] = [module("conf", b"new")]
    assert dc.run("full-cache-refresh").returncode == 0
    assert dc.text(bootfs(mac(1), "conf")) == "old"
    dc.boot(1)
    assert dc.text(bootfs(mac(1), "conf")) == "new"


def test_asking_for_a_strangers_script_provisions_nothing(dc):
    dc.start()
    assert dc.get(script_name(mac(1))).status == 404
    assert dc.napi.nics == {}


def test_node_files_can_be_kept_for_their_owner(dc):
    dc.add_server(1)
    dc.start(booter={"server": {"node_files": "owner"}})
    dc.relay().lease(mac(1))
    for name in (script_name(mac(1)), menu_name(mac(1)), bootfs(mac(1))):
        assert [dc.get(name, source=ip).status for ip in ("127.65.1.101", "127.65.1.102")] == [200, 403]


def test_text_from_cnapi_cannot_add_a_line_or_a_command(dc):
    hostile = ["a\nshell", "a\rshell", "a\u2028shell", "a || shell", "a ; shell", "a #shell", "shell\\"]
    args = {f"k{at}": text for at, text in enumerate(hostile)} | {"x\nshell": 1, "deep": {"shell": 1}}
    dc.add_server(1, kernel_args=args, kernel_flags={"-m": "a\nshell"}, serial="ttya\nshell")
    dc.add_server(2, kernel_args=args, platform=LINUX, boot_modules=[module("a\nshell"), module("a shell")])
    dc.start()
    for number in (1, 2):
        scripts = dc.boot(number) + dc.text(menu_name(mac(number)))
        assert "shell" not in scripts and RABBIT in scripts
    warning = dc.daemon.logged("warning", mac(1))
    assert "kernel argument 'k0' is left out" in warning and SECRET not in dc.daemon.log


def test_toml_site_gives_the_same_script(dc):
    dc.add_server(1)
    dc.start()
    from_json = dc.boot(1)
    dc.daemon.stop()
    dc.start(dc.toml())
    assert dc.boot(1) == from_json


def test_an_untrusted_relay_does_not_restart_a_boot_that_is_under_way(dc):
    server = dc.add_server(1, boot_modules=[module("etc/motd", b"as in its script")])
    dc.start(booter={"relay": {"trusted": ["127.65.1.0/24"]}})
    dc.boot(1)
    dc.cnapi.boot[server]["boot_modules"] = [module("etc/motd", b"changed since")]
    assert "untrusted-relay" in dc.refusal(1, rack=2)
    assert dc.content(bootfs(mac(1), "etc/motd")) == b"as in its script"
