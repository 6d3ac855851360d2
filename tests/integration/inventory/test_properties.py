"""Seeded searches for a sequence or a packet that breaks a promise."""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from booter.inventory.address_set import AddressSet
from booter.model.refusal import Malformed
from tests.support.head import RACK_100, RACK_222, Head
from tests.support.packets import IPXE, mac, option82, packet
from tests.support.sites import SERVER, network, node, ranges, site, two_racks


def with_head(scenario):
    async def run(directory):
        head = Head(Path(directory))
        try:
            await scenario(head)
        finally:
            await head.stop()

    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(run(directory))


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 24))))
def test_address_set_agrees_with_a_set(steps):
    runs, plain = AddressSet([(3, 9), (15, 20)]), {*range(3, 10), *range(15, 21)}
    for adds, value in steps:
        for each in (runs, plain):
            (each.add if adds else each.discard)(value)
        assert [runs.nth(index) for index in range(runs.size)] == sorted(plain)
        assert not plain or runs.next_from(value) == min(plain, key=lambda each: (each < value, each))


GOOD = packet(
    "request",
    mac(1),
    ip="192.168.100.9",
    server=SERVER,
    giaddr="192.168.100.1",
    options=IPXE,
    info=option82("100", "x"),
)
PLACES = st.integers(0, 33) | st.integers(236, len(GOOD) - 1)
MANGLINGS = st.tuples(
    st.dictionaries(PLACES, st.integers(0, 255), max_size=4), st.integers(230, 2 * len(GOOD))
)


@settings(max_examples=30)
@given(st.lists(MANGLINGS, min_size=40, max_size=40))
def test_a_mangled_packet_is_malformed_or_decided(manglings):
    async def scenario(head):
        await head.start(two_racks())
        for changes, length in manglings:
            head.event = None
            with suppress(Malformed):
                reply = await head.handle(
                    bytes(changes.get(at, byte) for at, byte in enumerate(GOOD))[:length]
                )
                assert reply or head.reason or head.event.kind in ("release", "decline")

    with_head(scenario)


ACTIONS = (
    "lease",
    "lease",
    "lease",
    "discover",
    "grab",
    "renew",
    "decline",
    "release",
    "reload",
    "restart",
    "wait",
)
STEPS = st.tuples(
    st.sampled_from(ACTIONS), st.integers(1, 5), st.sampled_from([100, 222]), st.integers(10, 13)
)


def tiny_site(*sections):
    racks = (network(f"admin_rack_{n}", f"192.168.{n}", ranges(f"192.168.{n}", 10, 12)) for n in (100, 222))
    return site(*racks, *sections)


@settings(max_examples=80)
@given(st.lists(st.lists(STEPS, min_size=1, max_size=4), min_size=5, max_size=15))
def test_no_acked_address_is_lost_doubled_or_outside_its_rack(rounds):
    """The steps of a round run at once. `using` is what the nodes believe."""
    using = {}

    async def act(head, action, number, rack, last):
        me, relay, ip = mac(number), RACK_100 if rack == 100 else RACK_222, f"192.168.{rack}.{last}"
        reply = None
        if action in ("lease", "discover"):
            offer = await head.ask("discover", me, **relay)
            reply = offer and action == "lease" and await head.select(me, offer.ip, **relay)
        elif action == "grab":
            reply = await head.select(me, ip, **relay)
        elif action == "renew":
            reply = await head.ask("request", me, ciaddr=ip)
        elif action == "decline" and me in using:
            await head.ask("decline", me, ip=using.pop(me), **relay)
        elif action == "release":
            using.pop(me, None)
            await head.inventory.addresses.release(me, None)
        elif action == "reload":
            await head.reload(tiny_site(node("cn", me, f'ip = "{ip}"')))
        elif action == "wait":
            head.now += 2000
        if reply and reply.kind == "ack":
            assert reply.ip.startswith(f"192.168.{rack}.")
            using[me] = reply.ip

    async def scenario(head):
        await head.start(tiny_site())
        for steps in rounds:
            one_per_node = {step[1]: step for step in steps}.values()
            await asyncio.gather(*(act(head, *step) for step in one_per_node))
            if any(step[0] == "restart" for step in steps):
                await head.restart()
            held = await head.held()
            assert len(set(using.values())) == len(using)
            assert all(ip in held.get(me, ()) for me, ip in using.items())
        await head.restart()
        held = await head.held()
        assert all(ip in held[me] for me, ip in using.items())

    with_head(scenario)
