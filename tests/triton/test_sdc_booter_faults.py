"""sdc-booter's faults, which booter must not have. docs/triton.md lists them in the same order."""

import random
import re

import pytest
from aiohttp import web

from tests.support.head import RACK_100
from tests.support.packets import BIOS, IPXE, UEFI, UEFI_HTTP, mac, option82, packet
from tests.support.triton import LINUX, OTHER_SERVERS, SECRET, bootfs, menu_name, module, script_name


@pytest.fixture
async def routed(head, dc):
    """Without sockets, so that any address can be a relay's."""
    dc.napi.networks.clear()
    dc.napi.pools.clear()
    dc.napi.add_network("admin", "10.64.0", resolvers=["10.64.0.11"], gateway="10.64.0.1")
    dc.napi.add_network("admin_rack_100", "192.168.100")
    dc.napi.add_network("admin_rack_Bare", "172.16.1", routes={"10.64.0.9": "172.16.1.254"})
    dc.napi.add_network("admin_rack_none", "172.16.2", routes={})
    dc.napi.add_network("admin_rack_away", "172.16.3", routes={"10.9.0.0/16": "172.16.3.254"})
    dc.put("ipxe-i386.efi")
    dc.put("ipxe-arm64.efi")
    await head.start(dc.config(serverIp="10.64.0.9", listenIp="0.0.0.0", port=67, resolvers=["10.64.0.11"]))
    return head


def test_01_bad_packets_get_no_answer_and_stop_nothing(dc):
    dc.start()
    relay = dc.relay()
    good = packet("discover", mac(2), giaddr=relay.giaddr, options=UEFI)
    noise = [random.Random(seed).randbytes(300) for seed in range(20)]
    truncated, reply, no_cookie = good[:-1] + b"\x52\x20\1", b"\2" + good[1:], good[:236] + good[240:]
    for data in (b"", good[:100], truncated, reply, no_cookie, *noise):
        relay.send_bytes(data)
    assert relay.lease(mac(1)).mac == mac(1)
    assert dc.daemon.api("GET", "/v1/status")[1]["refusals"] == {"malformed": 25}
    assert dc.napi.nics.keys() == {mac(1)}


async def test_02_high_relay_addresses_and_networks_without_a_gateway(routed):
    racks = ("192.168.100.1", "100"), ("172.16.1.1", "Bare"), ("172.16.2.1", "none"), ("172.16.3.1", "away")
    acks = [await routed.lease(mac(at + 1), giaddr=ip, circuit=rack) for at, (ip, rack) in enumerate(racks)]
    assert [ack.options.get("router") for ack in acks] == ["192.168.100.1", "172.16.1.254", None, None]
    assert sum("no gateway and no route" in each for each in routed.warnings) == 2


async def test_03_requests_are_judged(routed):
    ip = (await routed.lease(mac(1))).ip
    assert (await routed.select(mac(1), "192.168.100.99", options=UEFI, **RACK_100)).kind == "nak"
    assert await routed.ask("request", mac(1), ip=ip, server="10.64.0.8", options=UEFI, **RACK_100) is None
    assert routed.reason == "other-server"
    for kind in ("request", "inform"):
        reply = await routed.ask(kind, mac(1), source=(ip, 68), ciaddr=ip)
        assert (reply.kind, reply.to) == ("ack", (ip, 68))
    for kind, fields in (("decline", {"ip": ip}), ("release", {"ciaddr": ip})):
        await routed.ask(kind, mac(1), server="10.64.0.9", **fields, **RACK_100)
        assert routed.event.kind == kind


@pytest.mark.parametrize("is_set_up", [False, True])
def test_04_moved_node_is_refused_with_the_command_that_fixes_it(dc, is_set_up):
    if is_set_up:
        dc.add_server(1)
    dc.start()
    dc.boot(1)
    refusal = dc.refusal(1, rack=2)
    assert "reason=moved-rack" in refusal
    assert dc.run(*re.search(r"run 'booter (.*)'", refusal)[1].split()).returncode == 0
    ack = dc.relay(2).lease(mac(1))
    assert (ack.ip, ack.options["router"]) == ("127.65.2.20", "127.65.2.1")
    assert ("hostname=cn1," in dc.boot(1, rack=2)) == is_set_up


async def test_05_relay_without_option_82_and_option_82_without_a_relay(routed):
    ack = await routed.lease(mac(1), giaddr="192.168.100.1", source=("10.64.0.1", 67))
    assert (ack.ip, ack.to) == ("192.168.100.20", ("10.64.0.1", 67))
    ack = await routed.lease(mac(2), circuit="port7", source=("0.0.0.0", 68), broadcast=True)
    assert (ack.ip, ack.to, ack.relay_info) == ("10.64.0.20", ("255.255.255.255", 68), option82("port7"))
    assert "router" not in ack.options, 'defaultGateway is ""'


async def test_06_circuit_id_in_the_wrong_case_or_of_an_unknown_rack(routed, dc):
    assert (await routed.lease(mac(1), giaddr="10.255.0.1", circuit="bARE")).ip == "172.16.1.20"
    assert await routed.ask("discover", mac(2), options=UEFI, giaddr="10.255.0.1", circuit="r9") is None
    assert routed.reason == "unknown-rack" and "r9" in routed.event.message
    assert dc.napi.count("POST", "/") == 1


async def test_07_each_architecture_gets_its_loader_and_no_resolver_repeats(routed):
    for code, loader in ((6, "ipxe-i386.efi"), (9, "snponly.efi"), (11, "ipxe-arm64.efi")):
        options = [("vendor_class_id", b"PXEClient"), (93, bytes([0, code]))]
        assert (await routed.lease(mac(1), options=options)).file == loader
    ack = await routed.lease(mac(2), options=UEFI_HTTP, giaddr="10.64.0.1")
    assert re.fullmatch(r"http://10.64.0.9(:\d+)?/snponly.efi", ack.file)
    assert ack.options["name_server"] == "10.64.0.11"
    assert (await routed.lease(mac(1))).options["name_server"] == "10.64.0.11", "from config.json alone"


@pytest.mark.parametrize("own", [{}, OTHER_SERVERS])
def test_08_modules_keep_their_bytes_and_their_directory_and_can_be_removed(dc, own):
    def read(name):
        file = dc.root / name
        return (file.read_bytes() if file.exists() else None) if own else dc.content(name)

    def boot():
        dc.relay().lease(mac(1), options=BIOS)
        dc.relay().lease(mac(1), options=IPXE)
        return read(script_name(mac(1))).decode()

    every_byte = bytes(range(256))
    server = dc.add_server(1, boot_modules=[module("key", every_byte), module("../../escaped")])
    dc.start(booter=own)
    script = boot()
    assert read(bootfs(mac(1), "key")) == every_byte and "name=key" in script
    assert "escaped" not in script and not list(dc.directory.rglob("escaped"))
    dc.cnapi.boot[server]["boot_modules"] = []
    assert "name=key" not in boot() and read(bootfs(mac(1), "key")) is None


def test_09_linux_from_the_cache_no_serial_port_and_a_false_flag(dc):
    dc.add_server(1, platform=LINUX, serial="none")
    dc.add_server(2, kernel_flags={"-a": True, "-k": False, "-v": True})
    dc.start()
    assert "/unix -a -v -B " in dc.boot(2)
    dc.boot(1)
    dc.go_down()
    for script in (dc.boot(1), dc.text(menu_name(mac(1)))):
        assert "/x86_64/vmlinuz" in script and "i86pc" not in script and "ttyS" not in script


def test_10_starts_without_napi_and_spends_no_address_without_cnapi(dc):
    dc.go_down()
    dc.start()
    dc.napi.start()
    assert "cannot reach CNAPI" in dc.refusal(1) and dc.napi.nics == {}


def test_11_refresh_reads_every_page_does_each_nic_once_and_owns_up_to_a_failure(dc):
    dc.add_server(2000, tag="admin")
    zone_nic = dc.napi.nics[mac(2000)] | {"belongs_to_type": "zone", "belongs_to_uuid": "a-zone"}
    for number in range(1, 1101):  # these fill the first page
        dc.napi.put_nic(zone_nic | {"mac": mac(number), "ip": f"10.1.{number >> 8}.{number & 255}"})
    dc.add_server(2001)
    dc.start()
    assert dc.daemon.json("full-cache-refresh") == {"nics": 2}
    assert (dc.cnapi.count("GET", "/boot"), dc.cnapi.count("GET", "/platforms")) == (2, 1)
    dc.cnapi.faults = {"/boot": lambda: web.Response(status=500)}
    assert dc.run("full-cache-refresh").returncode == 1


def test_12_retransmits_share_one_round_and_a_reader_keeps_its_whole_file(dc):
    server = dc.add_server(1)
    dc.start(booter=OTHER_SERVERS)
    relay, dc.napi.delay = dc.relay(), 0.1
    for _ in range(5):
        relay.send("discover", mac(1), options=IPXE)
    ip = relay.receive().ip
    dc.relay().ask("request", mac(1), ip=ip, server=dc.address, options=IPXE)
    assert len(dc.calls) == 4

    file, dc.napi.delay = dc.root / script_name(mac(1)), 0
    before = file.read_bytes()
    with file.open("rb", buffering=0) as download:
        start = download.read(10)
        dc.cnapi.boot[server]["platform"] = LINUX
        dc.relay().lease(mac(1))
        assert start + download.read() == before != file.read_bytes()


def test_13_no_cache_is_served(dc):
    old = [f"cache/{mac(7)}.json", "cache/other", "poolcache/admin_network_pool.json", script_name(mac(7))]
    old += [f"cache.bak/{mac(7)}.json", bootfs(mac(7))]
    for name in old:
        dc.put(name, SECRET)
    (dc.root / "link").symlink_to("cache")
    dc.state = dc.root / "state"
    dc.add_server(1)
    dc.start()
    dc.boot(1)
    assert (dc.state / "napi-cache.db").stat().st_mode & 0o077 == 0
    for name in [*old, "", "cache/", "link/other", "os/../cache/other", "state/napi-cache.db"]:
        assert dc.get(name).status in (403, 404), name


@pytest.mark.parametrize("with_daemon", [False, True])
def test_14_verbs_print_the_real_scripts_change_nothing_and_fail_with_1(dc, with_daemon):
    dc.add_server(1, platform=LINUX, boot_modules=[module("conf")])
    dc.put(f"os/{LINUX}/platform/x86_64/initrd.hash")
    dc.start(ipxeHTTP=False)
    served = [dc.boot(1), dc.text(menu_name(mac(1)))]
    dc.restart() if with_daemon else dc.daemon.stop()
    before = dc.tree(dc.state), dc.tree()

    assert [dc.run(verb, mac(1)).stdout for verb in ("boot-ipxe", "menu-lst")] == served
    unknown = [[verb, mac(2)] for verb in ("get-nic", "bootparams", "boot-ipxe", "menu-lst")]
    for args in [*unknown, ["bootparams-cnapi", "nonsense"], ["get-nic"], ["get-nic", "nonsense"]]:
        result = dc.run(*args)
        assert (result.returncode, result.stdout) == (1, "") and result.stderr, args
    assert {method for method, _, _ in dc.calls} == {"GET"}
    assert (dc.tree(dc.state), dc.tree()) == before
    dc.go_down()
    assert [dc.run(verb).returncode for verb in ("ping-napi", "full-cache-refresh")] == [1, 1]
