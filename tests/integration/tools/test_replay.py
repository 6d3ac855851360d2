"""`booter replay`, with tshark as the judge of what a capture holds."""

import gzip
import json
import subprocess

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.l2 import CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN
from scapy.utils import wrpcap

from booter.tools.replay.capture import read_frames
from tests.support.daemon import BOOTER, run_booter
from tests.support.needs import REPOSITORY, need_programs, reference
from tests.support.packets import IPXE, UEFI, mac, option82, packet
from tests.support.sites import SERVER, loopback_rack, loopback_site, network, two_racks, write_site

OURS = REPOSITORY / "tests/captures"
ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


@pytest.fixture
def site_file(tmp_path):
    return write_site(tmp_path, two_racks(network("admin", "10.64.0")))


def rows_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def replay(site_file, capture):
    return run_booter("-c", site_file, "replay", capture, "--json")


def relayed(kind, number, giaddr="192.168.100.1", options=UEFI, **fields):
    return (
        IP(src=giaddr, dst=SERVER)
        / UDP(sport=67, dport=67)
        / packet(kind, mac(number), giaddr=giaddr, options=options, **fields)
    )


def captured(tmp_path, *datagrams):
    wrpcap(str(file := tmp_path / "capture.pcap"), [ETHER / each for each in datagrams])
    return file


def requests_by_tshark(capture):
    need_programs({"tshark": "tshark"})
    command = ["tshark", "-n", "-r", capture, "-Y", "dhcp.type == 1", "-T", "fields", "-e", "frame.number"]
    return list(map(int, subprocess.run(command, capture_output=True, check=True).stdout.split()))


@pytest.mark.parametrize("folder, at_least", [(None, 5), ("field/captures", 14), ("lab/captures", 5)])
def test_a_row_for_each_request_that_tshark_sees(site_file, folder, at_least):
    captures = sorted((reference(folder) if folder else OURS).glob("*.pcap*"))
    assert len(captures) >= at_least
    for capture in captures:
        result = replay(site_file, capture)
        rows = rows_of(result)
        assert ([each["frame"] for each in rows], result.stderr) == (requests_by_tshark(capture), ""), capture
        assert all(each["reply"] or each["reason"] or each["type"] in ("RELEASE", "DECLINE") for each in rows)


def test_a_story_is_followed_from_row_to_row_and_leaves_nothing(site_file, tmp_path):
    rows = rows_of(replay(site_file, OURS / "dhclient.pcap"))
    assert [
        (each["type"], each["circuit_id"], each["rack"], each["reply"], each["reason"]) for each in rows
    ] == [
        ("DISCOVER", "100", "100", "OFFER", None),
        *[("REQUEST", "100", "100", "ACK", None)] * 2,
        ("REQUEST", "222", "222", "NAK", "moved-rack"),
        ("DISCOVER", "222", "222", "OFFER", None),
        ("REQUEST", "222", "222", "ACK", None),
    ]
    assert [each["ip"] and each["ip"].split(".")[2] for each in rows] == [*["100"] * 3, None, "222", "222"]
    assert not (tmp_path / "state").exists()


def test_rows_say_why(site_file, tmp_path):
    capture = captured(
        tmp_path,
        relayed("discover", 1, circuit="100"),
        relayed("discover", 2, "10.255.0.7", info=option82(b"\x1b[2J")),
        relayed("request", 1, ip="192.168.100.9", server="10.64.0.10"),
        relayed("discover", 3, info=b"\1\7cut"),
        IP(src="0.0.0.0", dst="255.255.255.255")
        / UDP(sport=68, dport=67)
        / packet("discover", mac(4), options=IPXE),
        IP(src=SERVER, dst="192.168.100.1") / ICMP(type=3, code=3) / relayed("discover", 5),
        IP(src=SERVER, dst="192.168.100.1") / UDP(sport=67, dport=67) / packet("offer", mac(1), op=2),
    )
    rows = rows_of(replay(site_file, capture))
    assert [(each["frame"], each["mac"], each["reply"], each["file"], each["reason"]) for each in rows] == [
        (1, mac(1), "OFFER", "snponly.efi", None),
        (2, mac(2), None, None, "unknown-rack"),
        (3, mac(1), None, None, "other-server"),
        (4, mac(3), None, None, "malformed"),
        (5, mac(4), "OFFER", "http://10.64.0.9/booter/52-54-00-00-00-04/boot.ipxe", None),
    ]
    table = run_booter("-c", site_file, "replay", capture).stdout
    assert "unknown-rack: no rack is named by circuit id 'hex:1b5b324a'" in table and "\x1b" not in table


@pytest.mark.parametrize(
    "headers",
    [
        ETHER / Dot1Q(vlan=30),
        ETHER / Dot1AD(vlan=7) / Dot1Q(vlan=30),
        ETHER / IP(src="10.1.1.1", dst="10.1.1.2") / UDP(sport=5000, dport=4789) / VXLAN(flags=8) / ETHER,
        CookedLinux(),
        CookedLinux() / Dot1Q(vlan=30),
        CookedLinuxV2(),
        None,
    ],
    ids=["vlan", "q-in-q", "vxlan", "cooked", "cooked-vlan", "cooked-2", "raw"],
)
def test_link_layers(site_file, tmp_path, headers):
    request = relayed("discover", 1, circuit="100")
    wrpcap(str(file := tmp_path / "capture.pcap"), [headers / request if headers else request])
    assert [(each["mac"], each["rack"], each["reply"]) for each in rows_of(replay(site_file, file))] == [
        (mac(1), "100", "OFFER")
    ]


def converted(tmp_path, *flags):
    need_programs({"editcap": "tshark"})
    subprocess.run(["editcap", *flags, OURS / "dhclient.pcap", file := tmp_path / "converted"], check=True)
    return file


@pytest.mark.parametrize("kind", ["pcapng", "nsecpcap"])
def test_wiresharks_formats_plain_gzipped_and_piped(site_file, tmp_path, kind):
    expected, file = replay(site_file, OURS / "dhclient.pcap").stdout, converted(tmp_path, "-F", kind)
    (packed := tmp_path / "capture.gz").write_bytes(gzip.compress(file.read_bytes()))
    for each in (file, packed):
        result = replay(site_file, each)
        assert (result.stdout, result.stderr) == (expected, "")
    command = [*BOOTER, "-c", site_file, "replay", "-", "--json"]
    assert subprocess.run(command, input=packed.read_bytes(), capture_output=True).stdout.decode() == expected


def test_a_request_in_fragments_is_named(site_file, tmp_path):
    file = captured(tmp_path, *fragment(relayed("discover", 1), 200))
    (row,) = rows_of(replay(site_file, file))
    assert (row["mac"], row["reason"]) == (mac(1), None) and "fragments" in row["message"]


def test_a_short_snap_length_is_named(site_file, tmp_path):
    rows = rows_of(replay(site_file, converted(tmp_path, "-s", "96")))
    assert len(rows) == 6 and all("the capture has 54 of its" in each["message"] for each in rows)


def test_a_cut_off_capture_gives_the_rows_so_far_and_a_warning(site_file, tmp_path):
    (cut := tmp_path / "cut.pcap").write_bytes((OURS / "dhclient.pcap").read_bytes()[:-100])
    result = replay(site_file, cut)
    assert len(rows_of(result)) == 5
    assert (
        result.stderr
        == f"warning: {cut} is cut off or damaged after frame 5; the rows up to there are shown\n"
    )


@pytest.mark.parametrize("kind, pack", [("pcap", bytes), ("pcapng", bytes), ("pcap", gzip.compress)])
def test_every_cut_but_one_between_frames_is_noticed(tmp_path, kind, pack):
    whole, file, warnings = pack(converted(tmp_path, "-F", kind).read_bytes()), tmp_path / "cut", []
    file.write_bytes(whole)
    frames, unnoticed = list(read_frames(file, warnings.append)), []
    assert len(frames) == 6 and not warnings
    for length in range(300, len(whole)):
        file.write_bytes(whole[:length])
        warnings.clear()
        found = list(read_frames(file, warnings.append))
        assert found == frames[: len(found)]
        unnoticed += [] if warnings else [len(found)]
    assert unnoticed == ([1, 2, 3, 4, 5] if pack is bytes else [])


def test_rows_come_while_the_capture_is_still_being_written(site_file, tmp_path, cleanup):
    download = IP(src=SERVER, dst="192.168.100.9") / TCP(sport=80) / (b"\0\x43" * 700)
    content = captured(tmp_path, download, relayed("discover", 1)).read_bytes()
    command = [*BOOTER, "-c", site_file, "replay", "-"]
    process = cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    process.stdin.write(content)
    process.stdin.flush()
    assert process.stdout.readline().startswith(b"FRAME")
    assert process.stdout.readline().split()[:3] == [b"2", mac(1).encode(), b"DISCOVER"]


def test_what_is_not_a_capture(site_file, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "text.gz").write_bytes(gzip.compress(b"12:00:00 IP 0.0.0.0.68 > 255.255.255.255.67"))
    for name, hint in (
        ("none", "No such file"),
        ("root", "directory"),
        ("empty", "not a pcap"),
        ("text.gz", "not a pcap"),
    ):
        result = replay(site_file, tmp_path / name)
        assert (result.returncode, result.stdout) == (1, "") and hint in result.stderr
    wrpcap(str(tmp_path / "radio"), [b"\0" * 400] * 2, linktype=147)
    result = replay(site_file, tmp_path / "radio")
    assert rows_of(result) == [] and result.stderr.count("link type 147") == 1


def test_it_knows_the_daemons_nodes_and_changes_none(start_daemon, relay_for, tmp_path):
    daemon = start_daemon(loopback_site(loopback_rack(100)))
    fields = {"server": daemon.address, "giaddr": "127.65.100.1"}
    assert (
        relay_for(daemon, 100).ask("request", mac(1), ip="127.65.100.77", server=daemon.address).kind == "ack"
    )
    capture = captured(
        tmp_path,
        relayed("discover", 1, "127.65.100.1"),
        relayed("request", 2, ip="127.65.100.77", **fields),
        relayed("request", 2, ip="127.65.100.78", **fields),
        relayed("decline", 1, ip="127.65.100.77", **fields),
    )
    expected = [("OFFER", "127.65.100.77"), ("NAK", None), ("ACK", "127.65.100.78"), (None, None)]
    assert [(each["reply"], each["ip"]) for each in daemon.json("replay", capture)] == expected
    daemon.stop()
    before = {each: each.read_bytes() for each in daemon.state.rglob("*") if each.is_file()}
    assert [(each["reply"], each["ip"]) for each in daemon.json("replay", capture)] == expected
    assert {each: each.read_bytes() for each in daemon.state.rglob("*") if each.is_file()} == before


def test_with_triton_it_only_reads(dc, tmp_path):
    dc.add_server(1)
    dc.add_server(2, "admin_rack_2")
    capture = captured(tmp_path, *(relayed("discover", number, "127.65.1.1") for number in (1, 2, 3)))
    own = {"server": {"tftp": False}, "leases": {"on_move": "readdress"}}
    rows = rows_of(dc.run("replay", capture, "--json", booter=own))
    assert [(each["reply"], each["ip"], each["message"]) for each in rows] == [
        ("OFFER", "127.65.1.101", None),
        *[("OFFER", None, "NAPI would choose its address")] * 2,
    ]
    assert {method for method, _, _ in dc.calls} == {"GET"}
    assert not dc.state.exists() and not (dc.root / "bootfs").exists()
    dc.napi.stop()
    result = dc.run("replay", capture, "--json")
    assert {each["reason"] for each in rows_of(result)} == {
        "inventory-unavailable"
    } and "NAPI" in result.stderr
