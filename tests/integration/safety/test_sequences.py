"""Seeded sequences of all that befalls a site, held against a model that knows nothing of booter's rules.

Two things must hold: no machine gets the installer without a live order for it, and no MAC is given an
address on which another host answers pings.
"""

import itertools
import os
import random
import shutil
from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest
from aiohttp.test_utils import TestClient, TestServer

from booter.boot.node_files import call_done, fetch_script
from booter.inventory.ping_check import PingCheck
from booter.journal.journal import Journal
from booter.model.addresses import Ip
from booter.model.machine import InstallOrder, Machine
from booter.pxe.fetch import Fetch
from booter.web.api.app import Api
from tests.support.head import Head
from tests.support.losses import copy_of, roll_back
from tests.support.machines import ANSWERS, INSTALLER, uuid_of
from tests.support.packets import IPXE, mac, option82
from tests.support.postgres import sql
from tests.support.sites import SERVER, network, ranges, site

HOUR = 3600
STEPS = 60
# In the last three, a restore gives a running server's address back to its former holder.
SEEDS = [*range(int(os.environ.get("BOOTER_SEQUENCES", 12))), 69, 106, 237]
PLACES = [(100, 1), (100, 2), (100, 3), (100, 4), (222, 2), (222, 3)]
# The networks are small, so that a forgotten address is soon offered again.
SITE = site(
    *(
        network(f"admin_rack_{rack}", f"192.168.{rack}", ranges(f"192.168.{rack}", 20, 26))
        for rack in (100, 222)
    ),
    "[[rules]]\ncircuit_id = 'Ethernet(?P<port>\\d+)'\nhostname = 'r{rack}-u{port}'\n",
    '[nodes.db1]\nports = { rack = 100, circuit_id = "Ethernet1" }\nip = "192.168.100.10"\n',
    '[nodes.r100-u2]\nplatform = "local"\n',
    platform=INSTALLER,
)
SLIPS = [
    SITE,
    SITE.replace('[nodes.r100-u2]\nplatform = "local"\n', ""),
    SITE.replace("nodes.db1", "nodes.web1"),
    SITE.replace('then = "local"', "installer = true"),
    SITE.replace("r{rack}-u{port}", "r{rack}-u{port:02}").replace("r100-u2", "r100-u02"),
]


class Harm(AssertionError):
    """One of the two things does not hold."""


@dataclass
class Order:
    expires: float
    starts: int = 0


@dataclass(eq=False)
class Server:
    number: int
    place: tuple[int, int]
    running_on: str | None = None  # The address on which it answers pings.
    order: Order | None = None
    spent: Order | None = None  # The rack's order that it has used.

    @property
    def mac(self):
        return mac(self.number)

    @property
    def relayed(self):
        rack, port = self.place
        return {"giaddr": f"192.168.{rack}.1", "info": option82(f"Ethernet{port}", "tor-a")}


class Site:
    def __init__(self, directory, database, seed):
        self.random, self.numbers = random.Random(seed), itertools.count(1)
        self.heads = [Head(directory / str(number), database) for number in range(2 if database else 1)]
        self.directory, self.database, self.text = directory, database, SITE
        self.process = None  # Its heads run in the test's own process.
        self.servers = [Server(next(self.numbers), place) for place in PLACES[:-1]]
        self.rack_orders, self.port_order = {}, None
        self.backups, self.copies, self.story = [], [], []
        self.installs = 0
        self.answering, self.apis = set(), AsyncExitStack()

    @property
    def state(self):
        return self.heads[0].directory / "state"

    @property
    def now(self):
        return self.heads[0].now

    def text_for(self, head):
        return self.text.replace(SERVER, f"10.64.0.{9 + self.heads.index(head)}")

    async def start(self):
        for head in self.heads:
            head.directory.mkdir(exist_ok=True)
            (head.directory / "answers.j2").write_text(ANSWERS)
            head.answering, head.journal = self.answering, Journal(lambda *_: None)
            await head.start(self.text_for(head))
            server = TestServer(Api(head.inventory, head.journal, "token", None).app, host="127.0.0.1")
            client = TestClient(server, headers={"Authorization": "Bearer token"})
            head.api = await self.apis.enter_async_context(client)

    async def stop(self):
        await self.apis.aclose()
        for head in self.heads:
            await head.stop()

    async def run(self):
        weights = {self.boot: 12, self.renew: 4, self.order: 6, self.wait: 2, self.power_off: 1}
        weights |= dict.fromkeys(
            [self.move, self.swap, self.add_vm, self.back_up, self.restore, self.release], 2
        )
        weights |= dict.fromkeys(
            [self.cancel, self.reload, self.roll_back, self.lose_database, self.lose_all], 1
        )
        await self.start()
        try:
            for step in self.random.choices(list(weights), list(weights.values()), k=STEPS):
                self.head, server = self.random.choice(self.heads), self.random.choice(self.servers)
                self.story.append(f"{step.__name__} {server}")
                await step(server)
        finally:
            await self.stop()

    def check(self, holds, harm):
        if not holds:
            raise Harm("\n".join([harm, *self.story]))

    def set_running(self, server, address):
        server.running_on = address
        self.answering.clear()
        self.answering.update(filter(None, (other.running_on for other in self.servers)))

    def check_address(self, server, reply):
        if reply and reply.kind != "nak":
            others = [other.running_on for other in self.servers if other is not server]
            self.check(reply.ip not in others, f"{server.mac} was given {reply.ip}, which answers pings")

    def check_order(self, server):
        if server.order is None and server.place == PLACES[0] and self.port_order:
            server.order, self.port_order = self.port_order, None
        rack_order = self.rack_orders.get(server.place[0])
        is_live = server.order and self.now < server.order.expires and server.order.starts < 3
        if not is_live and rack_order and rack_order is not server.spent:
            server.order, server.spent = Order(rack_order.expires), rack_order
        order = server.order
        self.check(
            order and self.now < order.expires and order.starts < 3,
            f"{server.mac} was wiped without an order",
        )
        order.starts += 1

    async def lease(self, server, options):
        offer = await self.head.ask("discover", server.mac, options=options, **server.relayed)
        self.check_address(server, offer)
        ack = offer and await self.head.select(server.mac, offer.ip, options=options, **server.relayed)
        self.check_address(server, ack)
        return ack.ip if ack and ack.kind == "ack" else None

    async def command(self, name, **body):
        answer = await self.head.api.post(f"/v1/{name}", json=body)
        assert answer.status in (200, 404, 409), await answer.text()
        self.story.append(f"  {name} {body}: {answer.status}")
        return await answer.json() if answer.status == 200 else None

    async def boot(self, server):
        self.set_running(server, None)
        if (address := await self.lease(server, [*IPXE, (97, b"\0" + uuid_of(server.number))])) is None:
            return
        inventory = self.head.inventory
        script = await fetch_script(server.mac, Fetch("http", Ip.parse(address), "script"), inventory)
        is_installer = isinstance(script, str) and "done=" in script
        self.story.append(f"  on {address}, it boots {'the installer' if is_installer else 'its disk'}")
        if is_installer:
            self.check_order(server)
            if self.random.random() < 0.7:
                await call_done(server.mac, Ip.parse(address), inventory, self.head.journal)
                server.order, self.installs = None, self.installs + 1
                server.spent = self.rack_orders.get(server.place[0])
                self.set_running(server, address)
        elif self.random.random() < 0.4:  # Otherwise its disk is blank.
            self.set_running(server, await self.lease(server, []))

    async def renew(self, server):
        if address := server.running_on:
            reply = await self.head.ask("request", server.mac, ciaddr=address, source=(address, 68))
            self.check_address(server, reply)
            if reply and reply.kind == "nak":
                self.set_running(server, None)

    async def power_off(self, server):
        self.set_running(server, None)

    async def wait(self, _):
        hours = self.random.choice([1, 30])
        for head in self.heads:
            head.now += hours * HOUR

    async def move(self, server):
        place = self.random.choice(PLACES)
        if place[0] != server.place[0]:
            self.set_running(server, None)
        server.place = place

    async def swap(self, server):
        self.servers[self.servers.index(server)] = Server(next(self.numbers), server.place)
        self.set_running(server, None)

    async def add_vm(self, host):
        self.servers.append(vm := Server(next(self.numbers), host.place))
        await self.boot(vm)

    async def order(self, server):
        whom = self.random.choice(
            [{"nodes": [server.mac]}, {"rack": str(server.place[0])}, {"nodes": ["db1"]}]
        )
        terms = {"reinstall": self.random.random() < 0.4, "yes": True}
        if answer := await self.command("install", **whom, **terms):
            covered = {node["mac"] for node in answer["nodes"]}
            for ordered in (other for other in self.servers if other.mac in covered):
                ordered.order = Order(self.now + 24 * HOUR)
            if None in covered:
                self.port_order = Order(self.now + 24 * HOUR)
            if "rack" in whom:
                self.rack_orders[server.place[0]] = (
                    Order(self.now + 24 * HOUR) if answer["covers_unheard"] else None
                )

    async def cancel(self, server):
        if await self.command("install", nodes=[server.mac], cancel=True):
            server.order = None

    async def release(self, server):
        name, whom = self.random.choice(
            [("release", {"node": server.mac}), ("forget", {"nodes": [server.mac]})]
        )
        if await self.command(name, **whom, yes=True) and name == "forget":
            server.order = server.spent = None

    async def reload(self, _):
        self.text = self.random.choice(SLIPS)
        for head in self.heads:
            await head.reload(self.text_for(head))

    async def back_up(self, _):
        self.backups.append(await (await self.head.api.get("/v1/backup")).read())
        self.copies.append(copy_of(self))

    def end_orders(self):
        self.rack_orders, self.port_order = {}, None
        for server in self.servers:
            server.order = None

    async def restore(self, _):
        if self.backups:
            answer = await self.head.api.post("/v1/restore?force=true", data=self.random.choice(self.backups))
            assert answer.status == 200, await answer.text()
            self.end_orders()
            for head in self.heads:
                await head.inventory.cluster.catch_up()

    async def roll_back(self, _):
        """The model keeps the orders of now. Those in the copy have been spent or replaced, or are these."""
        if self.copies:
            await self.stop()
            roll_back(self, self.random.choice(self.copies))
            await self.start()

    async def lose_database(self, _, *, with_state=False):
        await self.stop()
        if self.database:
            sql(self.database, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        else:
            (self.state / "booter.db").unlink()
        for head in self.heads if with_state else ():
            shutil.rmtree(head.directory / "state")
        self.copies = [] if with_state else self.copies
        self.end_orders()
        await self.start()

    async def lose_all(self, server):
        await self.lose_database(server, with_state=True)


async def run(directory, database, seed):
    (directory := directory / str(seed)).mkdir()
    await (model := Site(directory, database, seed)).run()
    return model


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_disk_is_wiped_and_no_address_is_taken(tmp_path, database, seed):
    await run(tmp_path, database, seed)


async def assert_harms(tmp_path, harm):
    with pytest.raises(Harm, match=harm):
        for seed in range(12):
            await run(tmp_path, None, seed)


async def test_it_fails_without_the_ping_check(tmp_path, monkeypatch):
    async def never_answers(*_):
        return False

    monkeypatch.setattr(PingCheck, "answers", never_answers)
    await assert_harms(tmp_path, "which answers pings")


async def test_it_fails_if_a_new_machine_needs_no_order(tmp_path, monkeypatch):
    def with_an_order(machine, cpu, uuid):
        return (
            machine.ordered(InstallOrder("installer", 0, float("1e12")))
            if machine.state == "new"
            else machine
        )

    monkeypatch.setattr(Machine, "heard_from_firmware", with_an_order)
    await assert_harms(tmp_path, "wiped without an order")


async def test_it_fails_if_older_state_revives_an_order(tmp_path, monkeypatch):
    monkeypatch.setattr(Machine, "revoked", lambda machine: machine)
    await assert_harms(tmp_path, "wiped without an order")
