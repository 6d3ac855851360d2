"""`booter probe`, against real daemons on loopback."""

import json
import socket

import pytest

from tests.support.daemon import http, run_booter
from tests.support.packets import mac
from tests.support.sites import FREE_PORTS, PLATFORM, loopback_rack, loopback_site, network, node, ranges
from tests.support.triton import NEWER, OTHER_SERVERS

STEPS = ["offer", "loader", "ipxe-offer", "script", "kernel"]
PROBE_MAC = "02:70:72:6f:62:65"
# The probe's own address lies in the site-wide network, as a head node's does.
SECTIONS = (
    loopback_rack(100, ranges("127.65.100", 10, 10)),
    loopback_rack(9),
    '[networks.admin]\nsubnet = "127.0.0.0/24"',
)


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(loopback_site(*SECTIONS))


def probe(daemon, *flags):
    """With no site file, as from a monitoring host."""
    server = "{}:{}".format(*daemon.dhcp)
    result = run_booter("probe", server, "--tftp-port", daemon.tftp[1], "--json", *flags)
    document = json.loads(result.stdout)
    assert result.returncode == (0 if document["ok"] else 1)
    return document


def failure(document):
    *good, bad = document["steps"]
    assert all(each["ok"] for each in good) and not bad["ok"]
    return f"{bad['step']}: {bad['result']}"


@pytest.mark.parametrize(
    "firmware, loader", [("bios", "undionly.kpxe"), ("uefi", "snponly.efi"), ("uefi-http", "/snponly.efi")]
)
def test_it_reaches_the_kernel_and_leaves_no_trace_in_the_rack(daemon, firmware, loader):
    before = daemon.json("racks"), daemon.json("explain", "--rack", "100")
    steps = probe(daemon, "--rack", "100", "--firmware", firmware)["steps"]
    assert [(each["step"], each["ok"], each["ms"] > 0) for each in steps] == [
        (each, True, True) for each in STEPS
    ]
    assert steps[0]["result"].startswith("127.65.100.10,") and loader in steps[1]["result"]
    assert steps[-1]["result"].endswith(
        f"/linux/vmlinuz, {(daemon.root / 'linux/vmlinuz').stat().st_size:,} bytes"
    )
    assert (daemon.json("racks"), daemon.json("explain", "--rack", "100")) == before
    assert daemon.json("nodes", "--all") == [] and daemon.json("explain", PROBE_MAC)["cause"] is None


def test_without_arguments_it_probes_the_site_files_first_rack(daemon):
    result = daemon.run("probe")
    assert result.returncode == 0 and "127.65.9." in result.stdout
    assert [line.split()[:2] for line in result.stdout.splitlines()[1:]] == [[each, "ok"] for each in STEPS]


@pytest.mark.parametrize(
    "flags",
    [
        ["--link", "127.65.9.0"],
        ["--giaddr", "127.65.9.1", "--circuit-id", "Vlan30"],
        ["--circuit-id", "hex:010139"],
        ["--remote-id", "9"],
    ],
)
def test_it_can_speak_as_a_given_relay(daemon, flags):
    assert probe(daemon, *flags)["steps"][0]["result"].startswith("127.65.9.")


def test_it_takes_the_address_only_when_told_to(daemon):
    steps = probe(daemon, "--rack", "100", "--lease", "--mac", "5254.0000.0001")["steps"]
    assert [each["step"] for each in steps if each["ok"]] == ["offer", "ack", *STEPS[1:]]
    assert [(each["mac"], each["ip"]) for each in daemon.json("nodes")] == [(mac(1), "127.65.100.10")]
    assert "offer: refused: pool-exhausted" in failure(probe(daemon, "--rack", "100"))
    rack = daemon.json("explain", "--rack", "100")
    assert rack["troubled"] == rack["relays"] == []


def test_probing_as_a_node_does_not_change_its_story(daemon, relay_for):
    ack = relay_for(daemon, 9).lease(mac(1))
    before = daemon.json("explain", mac(1))
    assert probe(daemon, "--rack", "9", "--mac", mac(1))["steps"][0]["result"].startswith(f"{ack.ip},")
    after = daemon.json("explain", mac(1))
    assert all(after[key] == before[key] for key in ("stage", "cause", "relays", "client", "ip"))


def test_nor_does_probing_from_a_node(daemon, relay_for):
    ack = relay_for(daemon, 9).lease(mac(1), options=())
    before = daemon.json("explain", mac(1))["events"]
    assert probe(daemon, "--giaddr", ack.ip)["ok"]
    assert daemon.json("explain", mac(1))["events"] == before


def test_it_boots_the_named_nodes_platform_in_the_named_rack(daemon):
    own = (
        '[platforms.gone]\nkernel = "gone"\n[boot]\nplatform = "linux"',
        node("a", mac(1)) + '\nplatform = "gone"',
    )
    rule = "[[rules]]\ncircuit_id = '100'\nrack = 9"
    assert daemon.reload(loopback_site(*SECTIONS, *own, rule, "[leases]\nenroll = false")).returncode == 0
    assert probe(daemon, "--rack", "ADMIN_rack_9")["steps"][3]["result"] == "rack 9, platform linux"
    assert "/gone: HTTP 404" in failure(probe(daemon, "--rack", "9", "--mac", mac(1)))
    assert "unknown-node" in failure(probe(daemon, "--rack", "9", "--mac", mac(2)))
    assert "leads to rack 9" in failure(probe(daemon, "--rack", "100"))


def test_each_failure_names_its_step(daemon, cleanup):
    assert "offer: refused: unknown-rack" in failure(probe(daemon, "--rack", "12"))
    found = daemon.json("explain", PROBE_MAC)
    assert (found["reason"], found["fixes"]) == ("unknown-rack", [])
    (daemon.root / "linux/vmlinuz").unlink()
    assert "kernel: " in (failed := failure(probe(daemon, "--rack", "9"))) and "HTTP 404" in failed
    (daemon.root / "linux/initrd.img").unlink()
    assert "script: an initrd of platform linux is missing" in failure(probe(daemon, "--rack", "9"))

    deaf = cleanup.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    deaf.bind((daemon.address, 0))
    flags = "--rack", "9", "--timeout", "1.5"
    assert "loader: not done in 1.5 s" in failure(probe(daemon, *flags, "--tftp-port", deaf.getsockname()[1]))
    daemon.reload(loopback_site(*SECTIONS, '[relay]\ntrusted = ["127.9.9.9"]'))
    assert "offer: not done in 1.5 s: no reply" in failure(probe(daemon, *flags))
    daemon.reload(loopback_site(*SECTIONS, platform=""))
    assert "no boot file" in failure(probe(daemon, *flags))


def test_it_fetches_from_no_other_host_than_the_one_named(start_daemon):
    daemon = start_daemon(loopback_site(*SECTIONS, server=f'{FREE_PORTS}listen = "127.0.0.1"'))
    daemon.dhcp = "127.0.0.1", daemon.dhcp[1]
    assert "loader: nodes are sent to 127.64.0.9" in failure(probe(daemon, "--rack", "9"))


def test_its_stand_in_for_a_script_gives_away_no_argument_url_or_initrd(start_daemon):
    platform = PLATFORM.replace("linux/vmlinuz", "http://me:hunter2@mirror.example/k").replace(
        "rack=", "key="
    )
    daemon = start_daemon(
        loopback_site(network("admin_rack_9", "127.65.9"), node("a", mac(1)), platform=platform)
    )
    document = probe(daemon, "--rack", "9")
    assert document["ok"] and "no kernel on this server" in document["steps"][-1]["result"]
    sheet = http(daemon.http, "GET", "/booter/probe/7f410905-525400000001.json").body
    assert json.loads(sheet) == {"platform": "linux", "rack": "9", "kernel": None, "missing_initrds": 0}
    assert http(daemon.http, "GET", "/booter/probe/01020304-525400000001.json").status == 404


@pytest.mark.parametrize("by_http", [True, False])
def test_with_triton_it_provisions_nothing(dc, by_http):
    for name in ("kernel/amd64/unix", "amd64/boot_archive"):
        dc.put(f"os/{NEWER}/platform/i86pc/{name}", "image")
    daemon = dc.start(ipxeHTTP=by_http)
    document = probe(daemon, "--rack", "1")
    assert document["ok"] and document["steps"][-1]["result"].endswith("amd64/unix, 5 bytes")
    assert document["steps"][-1]["result"].startswith("http://") == by_http
    assert {method for method, _, _ in dc.calls} == {"GET"} and not dc.napi.nics
    dc.napi.stop()
    assert "inventory-unavailable" in failure(probe(daemon, "--rack", "1", "--mac", mac(9)))


def test_it_writes_no_files_for_another_server(dc):
    dc.add_server(1)
    daemon = dc.start(booter=OTHER_SERVERS | {"server": OTHER_SERVERS["server"] | {"api": "127.0.0.1:0"}})
    before = dc.tree()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as other:
        other.bind((daemon.address, 0))
        daemon.tftp = other.getsockname()
        document = probe(daemon, "--rack", "1", "--mac", mac(1), "--timeout", "1")
    assert failure(document).startswith("loader") and dc.tree() == before


@pytest.mark.parametrize(
    "args, hint",
    [
        (["127.0.0.1:x"], "HOST:PORT"),
        (["127.0.0.1:9", "--mac", "nope"], "not a MAC"),
        (["127.0.0.1:9", "--circuit-id", "x" * 101], "1 to 100 bytes"),
        (["127.0.0.1:9", "--rack", "1", "--circuit-id", "1"], "one of the two"),
    ],
)
def test_a_bad_command_line(args, hint):
    result = run_booter("probe", *args)
    assert result.returncode == 2 and hint in result.stderr
