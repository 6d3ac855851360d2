"""Starting, failing to start, bad packets, a full disk and kill -9."""

import resource
import socket
import sqlite3
from contextlib import closing

import pytest

from tests.support.daemon import run_booter
from tests.support.packets import mac, packet
from tests.support.sites import loopback_rack, loopback_site, ranges, write_site

SITE = loopback_site(loopback_rack(100))


def refusal_to_start(directory, text=SITE, *flags):
    result = run_booter("-c", write_site(directory, text), *flags, "serve")
    assert result.returncode == 1
    (sentence,) = result.stderr.splitlines()
    return sentence


@pytest.mark.parametrize(
    "key, kind",
    [("dhcp_port", socket.SOCK_DGRAM), ("tftp_port", socket.SOCK_DGRAM), ("http_port", socket.SOCK_STREAM)],
)
def test_port_in_use(tmp_path, key, kind):
    with socket.socket(socket.AF_INET, kind) as squatter:
        squatter.bind(("127.64.0.9", 0))
        port = squatter.getsockname()[1]
        sentence = refusal_to_start(tmp_path, SITE.replace(f"{key} = 0", f"{key} = {port}"))
    assert f":{port}: the port is in use" in sentence and f"server.{key}" in sentence


def test_unwritable_state_directory(tmp_path):
    assert "cannot write to the state directory /proc/1" in refusal_to_start(
        tmp_path, SITE, "--state-dir", "/proc/1"
    )


def test_second_daemon_on_the_same_state(start_daemon, tmp_path):
    first = start_daemon(SITE)
    assert f"another booter (pid {first.process.pid})" in refusal_to_start(tmp_path)
    assert first.run("racks").returncode == 0


def test_newer_database_is_refused_untouched(tmp_path):
    file = tmp_path / "state/booter.db"
    file.parent.mkdir()
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 99")
    content = file.read_bytes()
    assert "schema version 99" in refusal_to_start(tmp_path)
    assert file.read_bytes() == content


def test_malformed_packets_are_counted_and_dropped(start_daemon, relay_for):
    daemon = start_daemon(SITE)
    relay = relay_for(daemon, 100)

    def good(kind="discover", **fields):
        return packet(kind, mac(1), **{"giaddr": relay.giaddr} | fields)

    bad = [
        b"",
        good()[:239],
        good() + bytes(5000),
        good(op=2),
        good(hlen=16),
        good(giaddr="255.255.255.255"),
        good().replace(bytes([99, 130, 83, 99]), b"abcd"),
        good()[:240] + b"\xff",
        good()[:-1] + b"\x0c\x09abc",
        good("offer"),
        good("request"),
        good(options=[(50, b"abc")]),
        good(info=b"\1\x09100"),
        good(info=b"\5\2ab"),
        packet("discover", "00:00:00:00:00:00", giaddr=relay.giaddr),
    ]
    for data in bad:
        relay.send_bytes(data)
    relay.lease(mac(2))
    status = daemon.api("GET", "/v1/status")[1]
    assert status["refusals"] == {"malformed": len(bad)} and status["events"]["offer"] == 1


@pytest.mark.only_on("sqlite")
def test_full_disk_means_no_ack(start_daemon, relay_for):
    daemon = start_daemon(SITE)
    relay = relay_for(daemon, 100)
    known = relay.lease(mac(1))

    limit = (daemon.state / "booter.db-wal").stat().st_size
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    offer = relay.ask("discover", mac(2))
    relay.send("request", mac(2), ip=offer.ip, server=daemon.address)
    daemon.logged("refused", "inventory-unavailable", "free space")
    assert relay.lease(mac(1)).ip == known.ip, "no ACK for the new node came before this offer"
    assert daemon.run("release", mac(1)).returncode == 1

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    late = relay.lease(mac(2))
    daemon.kill()
    daemon.start()
    assert [each["ip"] for each in daemon.json("nodes")] == [known.ip, late.ip]


def test_1000_nodes_in_10_racks_with_kill_9_halfway(start_daemon, relay_for):
    """Each rack has exactly 100 addresses, so one that is lost or doubled leaves a node without."""
    racks = range(1, 11)
    daemon = start_daemon(loopback_site(*(loopback_rack(n, ranges(f"127.65.{n}", 10, 109)) for n in racks)))
    relays = {rack: relay_for(daemon, rack) for rack in racks}
    nodes = {rack: [mac(rack << 8 | slot) for slot in range(100)] for rack in racks}
    acked = {}

    def hear(relay, seconds):
        while reply := relay.receive(seconds):
            if reply.kind == "offer":
                relay.send("request", reply.mac, ip=reply.ip, server=daemon.address)
            elif reply.kind == "ack":
                assert acked.setdefault(reply.mac, reply.ip) == reply.ip
                yield

    def boot(until):
        for _ in range(200):
            for rack, relay in relays.items():
                for waiting in [each for each in nodes[rack] if each not in acked][:25]:
                    relay.send("discover", waiting)
                for _ in hear(relay, 0.01):
                    if len(acked) >= until:
                        return

    boot(until=505)
    daemon.kill()  # in the middle of a rack's requests
    for relay in relays.values():
        list(hear(relay, 0.01))
    before_the_crash = dict(acked)
    assert 505 <= len(before_the_crash) < 1000
    daemon.start()
    assert before_the_crash.items() <= {(each["mac"], each["ip"]) for each in daemon.json("nodes")}

    for relay in relays.values():
        relay.server = daemon.dhcp
    boot(until=1000)
    assert len(set(acked.values())) == 1000
    assert all(acked[each].startswith(f"127.65.{rack}.") for rack in racks for each in nodes[rack])
    assert {each["mac"]: each["ip"] for each in daemon.json("nodes")} == acked
