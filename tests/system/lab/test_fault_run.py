"""Seeded kills, partitions, restarts and releases over two heads, judged by the ACKs that clients saw.

$BOOTER_FAULT_SEEDS, such as "1 2 3", chooses other runs. A seed fixes the faults, and not their timing.
"""

import os
import random
from collections import Counter

import pytest

from tests.support.daemon import wait_for
from tests.support.lab.cluster import Cluster, rack_network
from tests.support.needs import need_programs
from tests.support.packets import mac
from tests.support.sites import ranges

RACK, POOL, STEPS = 100, 4, 300
MACS = [mac(number) for number in range(1, 9)]


def second_owners(history):
    """An address may go to another NIC only if its holder was released since that one got it."""
    holders, released, faults = {}, {}, []
    for index, (what, nic, ip) in enumerate(history):
        if what == "release":
            released[nic] = index
            continue
        holder, since, latest = holders.get(ip, (nic, -1, index))
        if holder != nic:
            if released.get(holder, -1) <= since:
                faults.append(f"{ip} went to {nic} at step {index}, while {holder} had it")
            since = latest
        holders[ip] = nic, since, index
    return faults


def test_the_judge_tells_a_handover_from_a_second_owner():
    first, second = ("ack", "a", "ip"), ("ack", "b", "ip")
    handover = [first, ("release", "a", None), first, second]
    assert second_owners(handover) == []
    assert len(second_owners([first, second])) == len(second_owners([*handover, first])) == 1


def addresses_on(head):
    return [(each["mac"], each["ip"]) for each in head.json("nodes")]


class Run:
    def __init__(self, cluster, seed):
        self.cluster, self.random = cluster, random.Random(seed)
        self.history, self.done = [], Counter()
        self.last_ip = {}  # a node goes on asking for it, released or not
        self.cut_off = set()

    def step(self):
        weights = {self.boot: 30, self.renew: 25, self.release: 20, self.partition: 8, self.crash: 6}
        weights[self.crash_database] = 2
        (action,) = self.random.choices(list(weights), list(weights.values()))
        action(self.random.choice(self.cluster.heads), self.random.choice(MACS))
        self.listen(0.06)

    def listen(self, seconds):
        has_asked = set()
        for reply in self.cluster.replies(seconds):
            if reply.kind == "offer" and reply.mac not in has_asked:
                has_asked.add(reply.mac)
                self.cluster.take(reply)
            elif reply.kind == "ack":
                self.history.append(("ack", reply.mac, reply.ip))
                self.last_ip[reply.mac] = reply.ip

    def boot(self, head, nic):
        for each in MACS[MACS.index(nic) :][:3]:
            self.cluster.send("discover", each, RACK, [head] if each == nic else None)

    def renew(self, head, _):
        for nic, ip in self.last_ip.items():
            self.cluster.send("request", nic, RACK, [head], ciaddr=ip)

    def release(self, head, nic):
        holders = {ip: holder for what, holder, ip in self.history if what == "ack"}
        nic = holders.get(f"192.168.{RACK}.{10 + MACS.index(nic) % POOL}", nic)
        self.history.append(("release", nic, None))  # one that fails may still have been committed
        self.done["release"] += head.run("release", nic, "--yes").returncode == 0
        for other in MACS:
            if other != nic:
                self.cluster.send("discover", other, RACK)

    def partition(self, head, _):
        if self.cut_off:
            self.cluster.pass_packets(self.cut_off.pop())
        else:
            self.cluster.drop_packets(head.address)
            self.cut_off.add(head.address)
            self.done["partition"] += 1

    def crash(self, head, _):
        if not self.start_the_dead():
            head.kill()
            self.done["kill"] += 1

    def crash_database(self, *_):
        self.cluster.postgres.kill()
        self.renew(self.cluster.heads[0], None)
        self.cluster.postgres.start()
        self.done["database"] += 1

    def start_the_dead(self):
        dead = [head for head in self.cluster.heads if head.process.poll() is not None]
        for head in dead:
            assert " error " not in head.log
            head.start()
        return dead


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", os.environ.get("BOOTER_FAULT_SEEDS", "1").split())
def test_no_address_ever_has_two_owners(lab_tools, tmp_path, cleanup, seed):
    need_programs({"nft": "nftables"})
    cluster = Cluster(tmp_path, cleanup, rack_network(RACK, ranges(f"192.168.{RACK}", 10, 9 + POOL)))
    run = Run(cluster, seed)
    for _ in range(STEPS):
        run.step()
    for address in run.cut_off:
        cluster.pass_packets(address)
    run.start_the_dead()
    run.listen(1)

    assert second_owners(run.history) == []
    acks = [(nic, ip) for what, nic, ip in run.history if what == "ack"]
    print(f"{len(acks)} ACKs, {len(set(acks))} pairs of NIC and address, {dict(run.done)}")
    assert len(set(acks)) > POOL and min(run.done.values()) > 0 and len(run.done) == 4, "the run did its work"
    first, second = cluster.heads
    wait_for(lambda: addresses_on(first) == addresses_on(second), "the heads to agree")
