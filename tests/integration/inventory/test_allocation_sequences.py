"""A seeded search for a sequence of calls that leaves an address owned twice, lost or in the wrong rack."""

import asyncio
import ipaddress
import tempfile
from collections import defaultdict
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from booter.model.addresses import Ip
from tests.support.head import Head
from tests.support.packets import mac
from tests.support.sites import network, node, ranges, site

RACKS = (100, 222)
POOL = 6
MACHINES, GUESTS = [mac(1), mac(2), mac(3)], [mac(11), mac(12), mac(13)]
DECLARING = MACHINES[0]
SITE = site(
    *(
        network(f"{purpose}_rack_{rack}", f"{start}.{rack}", ranges(f"{start}.{rack}", 10, 9 + POOL))
        for purpose, start in (("admin", "192.168"), ("manta", "172.20"))
        for rack in RACKS
    ),
    node("cn1", DECLARING, 'interfaces = [{ name = "eth0", networks = ["admin", "manta"] }]'),
)

racks, machines, nics = st.sampled_from(RACKS), st.sampled_from(MACHINES), st.sampled_from(MACHINES + GUESTS)
calls = st.tuples(
    nics, st.sampled_from(["admin", "manta", "manta"]), st.integers(1, 3), st.none() | racks | machines
)


def rack_of(ip):
    return ipaddress.ip_address(ip).packed[2]


class Addresses(RuleBasedStateMachine):
    """`allocated` and `leased` are what the callers and the nodes were told."""

    def __init__(self, database=None):
        super().__init__()
        self.directory, self.runner = tempfile.TemporaryDirectory(), asyncio.Runner()
        self.head, self.run = Head(Path(self.directory.name), database), self.runner.run
        self.allocated, self.leased = defaultdict(set), {}
        self.run(self.head.start(SITE))

    def teardown(self):
        self.run(self.head.stop())
        self.runner.close()
        self.directory.cleanup()

    def held(self):
        return self.run(self.head.held())

    async def _allocate(self, nic, purpose, count, where):
        place = {"rack": where} if where in RACKS else {"host": where}
        given = await self.head.allocate(nic, purpose, count, **place)
        if isinstance(given, list) and given:
            assert len(set(given)) == count
            assert where not in RACKS or {rack_of(ip) for ip in given} == {where}
            self.allocated[nic].update(given)
        return given

    async def _boot(self, machine, rack):
        relay = {"giaddr": f"192.168.{rack}.1", "circuit": str(rack)}
        offer = await self.head.ask("discover", machine, **relay)
        ack = offer and await self.head.select(machine, offer.ip, **relay)
        if ack and ack.kind == "ack":
            assert rack_of(ack.ip) == rack
            self.leased[machine] = ack.ip

    @rule(call=calls)
    def allocate(self, call):
        before = self.held()
        if not isinstance(self.run(self._allocate(*call)), list):
            assert self.held() == before

    @rule(guest=st.sampled_from(GUESTS), host=machines)
    def bind(self, guest, host):
        before, fitting = self.held(), self.run(self.head.inventory.ipam.racks_for(guest))
        given = self.run(self.head.bind(guest, host))
        if host in self.leased and isinstance(fitting, set):
            assert isinstance(given, list) == (str(rack_of(self.leased[host])) in fitting)
        if isinstance(given, list):
            assert self.allocated[guest] <= set(given)
            assert {rack_of(ip) for ip in given} == {rack_of(self.leased[host])}
            self.allocated[guest] = set(given)
        else:
            assert self.held() == before

    @rule(machine=machines, rack=racks)
    def boot(self, machine, rack):
        self.run(self._boot(machine, rack))

    @precondition(lambda self: self.leased)
    @rule(data=st.data())
    def move(self, data):
        machine = data.draw(st.sampled_from(sorted(self.leased)))
        old = self.leased[machine]
        self.run(self._boot(machine, sum(RACKS) - rack_of(old)))
        assert self.leased[machine] == old or not self.allocated[machine]

    @rule(several=st.lists(calls, min_size=2, max_size=4), machine=machines, rack=racks)
    def all_at_once(self, several, machine, rack):
        async def together():
            await asyncio.gather(self._boot(machine, rack), *(self._allocate(*call) for call in several))

        self.run(together())

    @rule(nic=nics, only_one=st.booleans())
    def release(self, nic, only_one):
        held = self.held().get(nic, set())
        one = min(self.allocated[nic]) if only_one and self.allocated[nic] else None
        freed = set(map(str, self.run(self.head.inventory.addresses.release(nic, one and Ip.parse(one)))))
        assert freed == ({one} if one else held)
        self.allocated[nic] -= freed
        if self.leased.get(nic) in freed:
            del self.leased[nic]

    @rule()
    def restart(self):
        before = self.held()
        self.run(self.head.restart())
        assert all(ips <= self.held()[nic] for nic, ips in before.items())

    @invariant()
    def none_is_owned_twice_lost_or_outside_its_rack(self):
        held = self.held()
        told = {nic: self.allocated[nic] | ({self.leased.get(nic)} - {None}) for nic in MACHINES + GUESTS}
        assert sum(map(len, told.values())) == len(set().union(*told.values()))
        assert all(ips <= held.get(nic, set()) for nic, ips in told.items())
        assert all(len({rack_of(ip) for ip in ips}) == 1 for ips in held.values())
        usage = self.run(self.head.inventory.addresses.usage()).values()
        assert {each.free + each.used for each in usage} == {POOL}
        assert sum(each.used for each in usage) == sum(map(len, held.values()))


TestAddresses = Addresses.TestCase
TestAddresses.settings = settings(max_examples=60, stateful_step_count=30)


def test_the_same_on_postgres(postgres):
    fewer = settings(TestAddresses.settings, max_examples=15)
    run_state_machine_as_test(lambda: Addresses(postgres.new_database()), settings=fewer)
