"""Two head nodes under load, with a head or the database taken away."""

import pytest

from tests.support.lab.cluster import DATABASE, Cluster, rack_network
from tests.support.needs import need_programs
from tests.support.packets import mac
from tests.support.sites import ranges

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def start(lab_tools, tmp_path, cleanup):
    need_programs({"nft": "nftables"})
    return lambda *sections: Cluster(tmp_path, cleanup, *sections)


def test_2000_new_nodes_with_one_head_killed_halfway(start):
    """A rack has as many addresses as nodes, so one that is lost or doubled leaves a node without."""
    racks = range(1, 11)
    cluster = start(*(rack_network(rack, ranges(f"192.168.{rack}", 10, 209)) for rack in racks))
    doomed, survivor = cluster.heads
    nodes = {mac(rack << 8 | slot): rack for slot in range(200) for rack in racks}
    acked, by_the_dead = {}, {}

    for _ in range(400):
        waiting = [each for each in nodes if each not in acked][:100]
        for each in waiting:
            cluster.send("discover", each, nodes[each])
        has_asked = set()
        for reply in cluster.replies(0.05):
            is_doomed = reply.options["server_id"] == doomed.address
            prefers_doomed = doomed.process.poll() is None and int(reply.mac[-1], 16) % 2 == 0
            if reply.kind == "offer" and is_doomed == prefers_doomed and reply.mac not in has_asked:
                has_asked.add(reply.mac)
                cluster.take(reply)
            elif reply.kind == "ack":
                assert acked.setdefault(reply.mac, reply.ip) == reply.ip
                by_the_dead |= {reply.mac: reply.ip} if is_doomed else {}
                if len(acked) >= 1010:
                    doomed.kill()  # with requests on their way
        if not waiting:
            break

    assert len(acked) == len(set(acked.values())) == 2000 and len(by_the_dead) >= 400
    for each, ip in by_the_dead.items():
        cluster.send("request", each, nodes[each], ciaddr=ip)
        reply = next(cluster.replies(10))
        assert (reply.kind, reply.mac, reply.ip) == ("ack", each, ip)
    assert {each["mac"]: each["ip"] for each in survivor.json("nodes")} == acked


@pytest.mark.parametrize("how", ["stopped hard", "packets dropped"])
def test_without_postgresql_known_nodes_are_served_and_new_ones_wait(start, how):
    cluster = start(rack_network(100))
    known = cluster.lease(mac(1), 100)
    for head in cluster.heads:
        assert head.json("nodes")[0]["ip"] == known.ip

    cluster.postgres.kill() if how == "stopped hard" else cluster.drop_packets(DATABASE)
    for head in cluster.heads:
        cluster.send("request", mac(2), 100, [head], ip="192.168.100.77", server=head.address)
        cluster.send("request", mac(1), 100, [head], ciaddr=known.ip)
    for head in cluster.heads:
        head.logged("refused", mac(2), "inventory-unavailable")
    answers = [(each.kind, each.mac) for each in cluster.replies(0.5) if each.kind != "offer"]
    assert answers == [("ack", mac(1))] * 2
    for head in cluster.heads:
        assert cluster.lease(mac(1), 100, [head]).ip == known.ip
    assert cluster.lease(mac(3), 100, seconds=0.5) is None

    cluster.postgres.start() if how == "stopped hard" else cluster.pass_packets(DATABASE)
    for number, head in enumerate(cluster.heads, 2):
        head.logged("database-back")
        assert cluster.lease(mac(number), 100, [head])
