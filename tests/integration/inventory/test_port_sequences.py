"""Seeded sequences of boots on ports, replacements, installs, releases and restarts."""

import asyncio
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from booter.boot.node_files import call_done
from booter.journal.journal import Journal
from booter.model.addresses import Ip
from tests.support.head import Head
from tests.support.packets import UEFI, mac
from tests.support.ports import PIN, RULE, board, identity, on_ports, port
from tests.support.sites import BONDED, manta_rack, node, two_racks

MACS = [mac(number) for number in range(1, 7)]
NAMES = {(100, 1): "pinned", (100, 2): "plain", (100, 3): "r100-u3", (222, 3): "r222-u3"}
SITE = two_racks(
    manta_rack(100),
    RULE,
    on_ports("pinned", 1, f'ip = "{PIN}"\n{BONDED}'),
    on_ports("plain", 2),
    node("by-mac", MACS[-1], 'ip = "192.168.100.11"'),
    platform='[platforms.a]\nkernel = "k"\nthen = "local"\n',
)

macs = st.sampled_from(MACS)
boots = st.tuples(macs, st.sampled_from(list(NAMES)), st.sampled_from("ab"), st.sampled_from([0, 0, 1, 2]))


class Ports(RuleBasedStateMachine):
    def __init__(self, database=None):
        super().__init__()
        self.directory, self.runner = tempfile.TemporaryDirectory(), asyncio.Runner()
        self.head, self.run = Head(Path(self.directory.name), database), self.runner.run
        self.installed = set()
        self.run(self.head.start(SITE))

    def teardown(self):
        self.run(self.head.stop())
        self.runner.close()
        self.directory.cleanup()

    async def _boot(self, nic, place, side, uuid):
        fields = port(place[1], side, place[0]) | {"options": board(uuid) if uuid else UEFI}
        offer = await self.head.ask("discover", nic, **fields)
        return offer and await self.head.select(nic, offer.ip, **fields)

    def _state(self):
        return self.run(self.head.held()), dict(self.head.inventory.nodes.by_hostname)

    @rule(boot=boots, installs=st.booleans())
    def boot(self, boot, installs):
        inventory, nic = self.head.inventory, boot[0]
        is_declared, ack = inventory.nodes.is_declared(nic), self.run(self._boot(*boot))
        if not (is_declared or "it is on the port of" in (self.head.event.message or "")):
            assert ack and ack.kind == "ack" and identity(ack)[0] == NAMES[boot[1]], self.head.event
            assert (ack.ip == PIN) == (NAMES[boot[1]] == "pinned")
        if ack and installs:
            self.run(call_done(nic, Ip.parse(ack.ip), inventory, Journal(lambda *_: None)))
            self.installed.add(nic)

    @rule(several=st.lists(boots, min_size=2, max_size=3))
    def all_at_once(self, several):
        async def together():
            await asyncio.gather(*(self._boot(*each) for each in several))

        self.run(together())

    @rule(pair=st.lists(macs, min_size=2, max_size=2, unique=True))
    def replace(self, pair):
        self.run(self.head.inventory.identities.replace(*pair))

    @rule(nic=macs)
    def release(self, nic):
        self.run(self.head.inventory.addresses.release(nic, None))

    @rule()
    def restart(self):
        held, nodes = self._state()
        self.run(self.head.restart())
        held_after, nodes_after = self._state()
        assert nodes_after == nodes and all(ips <= held_after[nic] for nic, ips in held.items())

    @invariant()
    def each_nic_is_one_node_each_pin_is_its_nodes_and_nothing_is_installed_again(self):
        held, nodes = self._state()
        nics = [nic for each in nodes.values() for nic in (*each.macs, *each.sibling_nics)]
        assert len(nics) == len(set(nics))
        assert all(str(each.pin) in held[each.mac] for each in nodes.values() if each.pin)
        assert all(each.service for each in map(self.head.inventory.machines.get, self.installed))


TestPorts = Ports.TestCase
TestPorts.settings = settings(max_examples=60, stateful_step_count=25)


def test_the_same_on_postgres(postgres):
    fewer = settings(TestPorts.settings, max_examples=15)
    run_state_machine_as_test(lambda: Ports(postgres.new_database()), settings=fewer)
