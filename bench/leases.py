"""How many exchanges a second each server holds."""

from contextlib import contextmanager, nullcontext
from functools import partial

from bench import servers
from bench.figures import Figure
from bench.hall import ONE_POOL, Hall
from bench.perfdhcp import Search, load

KNOWN_NODES, FIRST_BOOT_RATE = 10_000, 625
KEA_THREADS = {"memfile": (1, 2), "PostgreSQL": (8, 1)}  # the likelier winner first

_search = Search()
_kea_threads = {}  # by work: the better setting, which the first round finds


def new(rig):
    work = "new leases, one pool"
    ours = yield from _beside_kea(rig, work, ONE_POOL, _new_nodes, at_least=1.0)
    with _new_nodes(rig, ONE_POOL, servers.dnsmasq) as trial:
        theirs = _search.best(("dnsmasq", work), trial, guess=500)
    yield Figure("new leases, one pool: a second, again", ours.rate, theirs.rate, "dnsmasq")
    with _new_nodes(rig, ONE_POOL, servers.booter) as trial:
        flooded = trial(2 * ours.rate)
    yield Figure(
        "twice the load that it holds: finished a second", flooded.rate, ours.rate, "its best rate", 0.8
    )


def in_racks(rig):
    yield from _beside_kea(rig, "new leases, 1,000 racks", Hall(racks=1000), _new_nodes, at_least=1.0)


def known(rig):
    yield from _beside_kea(rig, "known nodes, one pool", ONE_POOL, _known_nodes, at_least=1.5)


def on_postgres(rig):
    yield from _beside_kea(rig, "new leases, PostgreSQL", ONE_POOL, _new_nodes, 2.0, store="PostgreSQL")


def _beside_kea(rig, work, hall, trials, at_least, store="memfile"):
    """Yields its figures, and returns booter's best load."""
    on_postgres, theirs = store == "PostgreSQL", None
    with trials(rig, hall, partial(servers.booter, on_postgres=on_postgres)) as trial:
        ours = _search.best(("booter", work), trial, guess=1500)
    for threads in [_kea_threads[work]] if work in _kea_threads else KEA_THREADS[store]:
        with trials(rig, hall, partial(servers.kea, threads=threads, on_postgres=on_postgres)) as trial:
            if theirs is None or _search.beats(trial, theirs):
                guess = theirs.rate if theirs else 1000 if on_postgres else 3000
                theirs, _kea_threads[work] = _search.best((threads, work), trial, guess), threads
    beside = f"Kea, {store}, {_kea_threads[work]} thread{'s' * (_kea_threads[work] > 1)}"
    yield Figure(f"{work}: a second", ours.rate, theirs.rate, beside, at_least)
    yield Figure(f"{work}: CPU µs each", ours.cpu_microseconds, theirs.cpu_microseconds, "Kea")
    return ours


def _new_nodes(rig, hall, start):
    """Each trial has a new server, with nothing stored."""

    def trial(rate):
        with start(rig, hall) as server:
            return load(rig, hall, server, rate)

    return nullcontext(trial)


@contextmanager
def _known_nodes(rig, hall, start):
    with start(rig, hall) as server:
        first_boot = load(rig, hall, server, FIRST_BOOT_RATE, KNOWN_NODES // FIRST_BOOT_RATE, patience=4)
        assert first_boot.finished >= 0.99 * KNOWN_NODES, first_boot
        yield partial(load, rig, hall, server, nodes=KNOWN_NODES)
