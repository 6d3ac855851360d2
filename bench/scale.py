"""What a large site and a full pool cost booter, beside a small site and an empty pool."""

import asyncio
import random
import signal
import threading
import time
from pathlib import Path

from bench import servers
from bench.figures import Figure
from bench.hall import ONE_POOL, Hall, mac
from bench.perfdhcp import load
from booter.model.addresses import Ip
from booter.store.records import AddressKind, AddressRecord, Write
from booter.store.sqlite import SqliteStore

SMALL, LARGE = Hall(racks=100, declared=5000), Hall(racks=1000, declared=50_000)
RATE, RELOAD_RATE = 1000, 250
RELOAD_SECONDS = 20
FIRMWARE_PATIENCE_SECONDS = 4


def size(rig):
    with servers.booter(rig, SMALL) as server:
        small = _boot_all(rig, SMALL, server)
    with rig.scratch() as directory:
        servers.write_site(rig, LARGE, directory)
        with servers.serve(rig, directory) as server:
            large = _boot_all(rig, LARGE, server)
            megabytes = _peak_megabytes(server)
        began = time.perf_counter()
        with servers.serve(rig, directory) as server:
            ready_seconds = time.perf_counter() - began
            threading.Timer(1, server.send_signal, [signal.SIGHUP]).start()
            reload = load(rig, LARGE, server, RELOAD_RATE, RELOAD_SECONDS, patience=FIRMWARE_PATIENCE_SECONDS)
            assert " reloaded " in (directory / "log").read_text(), "the load ended before the reload did"
            megabytes = max(megabytes, _peak_megabytes(server))
    work = "1,000 racks, 50,000 nodes"
    yield Figure(f"{work}: CPU µs each", large, small, "100 racks, 5,000 nodes", at_most=1.2)
    yield Figure(f"{work}: peak MB", megabytes, at_most=250)
    yield Figure(f"{work}: s until ready", ready_seconds, at_most=5)
    yield Figure(f"{work}: exchanges lost in a reload", reload.begun - reload.finished, at_most=0)
    yield Figure(f"{work}: longest reply in a reload, s", reload.longest_wait)


def full_pool(rig):
    costs = []
    for share in (0.99, 0):
        with rig.scratch() as directory:
            servers.write_site(rig, ONE_POOL, directory)
            asyncio.run(_fill(directory / "state", share))
            with servers.serve(rig, directory) as server:
                result = load(rig, ONE_POOL, server, RATE / 2, 4, patience=1)  # of the 2,622 that are free
        assert result.finished >= 0.99 * result.begun, result
        costs.append(result.cpu_microseconds)
    yield Figure("a pool that is 99% full: CPU µs each", *costs, "an empty one", at_most=2)


def _boot_all(rig, hall, server):
    result = load(rig, hall, server, RATE, hall.declared // RATE, patience=FIRMWARE_PATIENCE_SECONDS)
    assert result.finished >= 0.9 * hall.declared, result
    return result.cpu_microseconds


def _peak_megabytes(process):
    lines = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(lines["VmHWM"].split()[0]) * 1024 / 1e6


async def _fill(state_dir, share):
    """With the leases of other nodes, at random places."""
    (subnet,), now = ONE_POOL.subnets, time.time()
    leasable = range(int(subnet[2]), int(subnet[-1]))
    rows = [
        AddressRecord(
            Ip(ip), AddressKind.LEASE, mac(10**6 + number), str(subnet), "admin_rack_100", now, now + 86400
        )
        for number, ip in enumerate(random.Random(1).sample(leasable, int(share * len(leasable))))
    ]
    state_dir.mkdir(mode=0o700)
    store = SqliteStore(state_dir)
    await store.write([Write([(None, row)]) for row in rows], [])
    await store.close()
