"""How fast two head nodes hear of each other, and how they fare when PostgreSQL goes and returns.

As root, in a clone: .venv/bin/python -m bench.heads
"""

import itertools
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.support.lab.cluster import DATABASE, Cluster, rack_network
from tests.support.packets import mac

RACK = 100
ROUNDS = 5
OUTAGE_SECONDS = 6
GIVE_UP_SECONDS = 30

numbers = itertools.count(1)


def seconds_until(condition):
    began = time.monotonic()
    while not condition():
        assert time.monotonic() - began < GIVE_UP_SECONDS
    return time.monotonic() - began


def spread(cluster):
    """From the end of `replace` on one head until the other offers the new NIC the address."""
    first, second = cluster.heads
    old, new = mac(next(numbers)), mac(next(numbers))
    ip = cluster.lease(old, RACK, [first]).ip
    first.json("replace", old, new)

    def is_offered():
        cluster.send("discover", new, RACK, [second])
        return next(cluster.replies(1)).ip == ip

    return seconds_until(is_offered)


def outage(cluster, begin, end):
    """The slowest exchange of a known node, and how long after the end both heads have ACKed a new one."""
    known = mac(next(numbers))
    cluster.lease(known, RACK, cluster.heads[:1])
    cluster.heads[1].json("heads")  # a command catches up first
    begin()
    slowest, until = 0.0, time.monotonic() + OUTAGE_SECONDS
    for head in itertools.takewhile(lambda _: time.monotonic() < until, itertools.cycle(cluster.heads)):
        slowest = max(slowest, seconds_until(partial(cluster.lease, known, RACK, [head])))
        assert cluster.lease(mac(next(numbers)), RACK, [head], seconds=0.05) is None
    end()
    tries = [partial(cluster.lease, mac(next(numbers)), RACK, [head], 0.1) for head in cluster.heads]
    return slowest, sum(map(seconds_until, tries))


def main():
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        cluster = Cluster(directory, cleanup, rack_network(RACK))
        print(f"the worst of {ROUNDS} rounds")
        print(f"replace reaches the other head: {max(spread(cluster) for _ in range(ROUNDS)):.3f} s")
        for name, begin, end in (
            ("killed", cluster.postgres.kill, cluster.postgres.start),
            ("dropped", lambda: cluster.drop_packets(DATABASE), lambda: cluster.pass_packets(DATABASE)),
        ):
            known, new = map(max, zip(*(outage(cluster, begin, end) for _ in range(ROUNDS)), strict=True))
            print(f"{name}: a known node's exchange {known:.3f} s; new nodes {new:.2f} s after its return")


if __name__ == "__main__":
    main()
