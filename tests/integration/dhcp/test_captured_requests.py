"""Captured requests, sent to a real daemon, with its replies read by scapy.

Replies go back to the source and the daemon listens on loopback, so nothing leaves this machine.
"""

import socket

import pytest

from tests.support.needs import REPOSITORY, reference
from tests.support.packets import Seen, packet, payloads
from tests.support.sites import FREE_PORTS, SERVER, network, site

OURS = REPOSITORY / "tests/captures"
LOADER, LOADER_URL, SCRIPT = "snponly.efi", "/snponly.efi", "/boot.ipxe"
BIOS, PXE, HTTP, OS = {SCRIPT}, {LOADER, SCRIPT}, {LOADER_URL, SCRIPT}, {""}


@pytest.fixture
def replay(start_daemon, cleanup):
    racks = network("admin_rack_100", "192.168.100"), network("admin_rack_222", "192.168.222")
    daemon = start_daemon(
        site(*racks, '[relay]\nreply_to = "source"', server=f'{FREE_PORTS}listen = "127.0.0.1"')
    )
    sock = cleanup.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    sock.bind(("127.0.0.1", 0))
    sock.settimeout(10)

    def exchange(data, port):
        sock.sendto(data, ("127.0.0.1", port))
        return sock.recv(4096)

    def run(capture):
        """Each relayed request with its reply."""
        requests = [Seen(data) for data in payloads(capture, 67) if data[0] == 1 and any(data[24:28])]
        requests = [request for request in requests if request.kind != "release"]  # which gets no reply
        return [(request, Seen(exchange(request.data, daemon.dhcp[1]))) for request in requests]

    run.daemon, run.exchange = daemon, exchange
    return run


def check_boot(pairs, rack, files):
    assert {reply.kind for _, reply in pairs} == {"offer", "ack"}
    for request, reply in pairs:
        assert reply.kind == {"discover": "offer", "request": "ack"}[request.kind]
        assert (reply.header.xid, reply.mac) == (request.header.xid, request.mac)
        assert (reply.header.flags, reply.header.giaddr) == (request.header.flags, request.header.giaddr)
        assert reply.ip.startswith(f"192.168.{rack}.") and len(reply.data) >= 300
        assert reply.kind == "offer" or reply.ip == request.options.get(
            "requested_addr", request.header.ciaddr
        )
        assert (reply.options["router"], reply.options["server_id"]) == (f"192.168.{rack}.1", SERVER)
        assert reply.relay_info == request.relay_info == b"\1\3%d" % rack
        assert reply.order[-1] == "relay_agent_information"
        assert str(reply.options.get("client_id")) == str(request.options.get("client_id"))
        is_http_boot = request.options.get("vendor_class_id", b"").startswith(b"HTTPClient")
        assert reply.options.get("vendor_class_id") == (b"HTTPClient" if is_http_boot else None)
        assert reply.file.endswith(SCRIPT) == (175 in request.options)
    assert {reply.file[max(reply.file.rfind("/"), 0) :] for _, reply in pairs} == files


@pytest.mark.parametrize(
    "name, rack, files",
    [("bios", 100, BIOS), ("uefi-pxe", 222, PXE), ("uefi-http", 100, HTTP), ("udhcpc", 222, OS)],
)
def test_our_captures(replay, name, rack, files):
    check_boot(replay(OURS / f"{name}.pcap"), rack, files)


@pytest.mark.parametrize(
    "name, rack, files",
    [
        ("bios-ipxe", 100, BIOS),
        ("ovmf-pxe", 222, PXE),
        ("ovmf-http", 100, HTTP),
        ("udhcpc", 100, OS),
        ("dhclient", 222, OS),
    ],
)
def test_reference_captures(replay, name, rack, files):
    check_boot(replay(reference(f"lab/captures/{name}.pcap")), rack, files)


def test_dhclient_reboots_and_moves(replay):
    story = [(reply.kind, reply.ip.rpartition(".")[0]) for _, reply in replay(OURS / "dhclient.pcap")]
    in_100, in_222 = "192.168.100", "192.168.222"
    assert story == [
        ("offer", in_100),
        *[("ack", in_100)] * 2,
        ("nak", "0.0.0"),
        ("offer", in_222),
        ("ack", in_222),
    ]


def test_ovmf_tftp_size_probe(replay):
    probe, _ = payloads(OURS / "uefi-pxe.pcap", 69)
    size = (replay.daemon.root / LOADER).stat().st_size
    agreed = b"tsize\0%d\0blksize\0%d\0windowsize\0%d\0" % (size, 1468, 4)
    assert replay.exchange(probe, replay.daemon.tftp[1]) == b"\0\6" + agreed


def test_a_capture_cut_at_every_length_does_not_stop_the_daemon(replay):
    request = payloads(OURS / "bios.pcap", 67)[0]
    marker = packet("discover", "52:54:00:00:99:99", giaddr="192.168.100.1", xid=99)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as noise:
        for length in range(len(request)):
            noise.sendto(request[:length], ("127.0.0.1", replay.daemon.dhcp[1]))
            assert length % 50 or Seen(replay.exchange(marker, replay.daemon.dhcp[1])).kind == "offer"
    assert Seen(replay.exchange(marker, replay.daemon.dhcp[1])).kind == "offer"
    counts = replay.daemon.api("GET", "/v1/status")[1]
    assert counts["refusals"]["malformed"] > 240
    assert counts["events"]["dropped"] + counts["events"]["offer"] == len(request) + len(request) // 50 + 2
