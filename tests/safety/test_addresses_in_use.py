"""An address that is in use goes to nobody else."""

import asyncio

import pytest

from booter.config.site_file import load_site
from booter.inventory.local.stock import ANSWER_SECONDS
from booter.model.addresses import Ip
from booter.model.refusal import Reason
from tests.support.head import RACK_100
from tests.support.napi import ADMIN_UUID
from tests.support.packets import mac
from tests.support.sites import (
    BONDED,
    loopback_rack,
    loopback_site,
    manta_rack,
    node,
    only_fault,
    ranges,
    site,
    two_racks,
    write_site,
)

NET = "192.168.100"


def addresses(first, last, prefix=NET):
    return {f"{prefix}.{host}" for host in range(first, last + 1)}


def with_range(first, last, *sections):
    return two_racks(*sections, rack_100=ranges(NET, first, last))


async def renew(head, nic, ip):
    return await head.ask("request", nic, ciaddr=ip, **RACK_100)


async def test_case_17_no_static_address_is_offered(head):
    await head.start(two_racks())
    head.answering = addresses(10, 69)

    leased = {(await head.lease(mac(number))).ip for number in range(1, 194)}

    assert leased == addresses(2, 254) - head.answering
    assert await head.ask("discover", mac(200), **RACK_100) is None
    assert head.reason == Reason.POOL_EXHAUSTED and "60 kept out for answering a ping" in head.event.message


async def test_an_address_that_answers_is_not_acked_without_an_offer(head):
    await head.start(two_racks())
    head.answering = {f"{NET}.50"}

    assert (await head.select(mac(1), f"{NET}.50", **RACK_100)).kind == "nak"
    assert "answers a ping" in head.event.message
    assert (await head.select(mac(1), f"{NET}.51", **RACK_100)).kind == "ack"


async def test_a_server_that_booter_has_forgotten_may_renew_the_address_that_it_answers_on(head):
    await head.start(with_range(50, 50))
    head.answering = {f"{NET}.50"}
    assert await head.ask("discover", mac(2), **RACK_100) is None

    assert (await renew(head, mac(1), f"{NET}.50")).kind == "ack"


async def test_a_new_node_costs_one_ping_and_a_known_node_none(head):
    await head.start(two_racks())
    ip = (await head.lease(mac(1))).ip
    head.answering = {ip}

    await head.restart()

    assert (await head.lease(mac(1))).ip == ip and (await renew(head, mac(1), ip)).kind == "ack"
    assert head.pinged == [ip]


async def test_a_host_that_answered_keeps_its_address_while_it_reboots(head):
    await head.start(with_range(50, 50))
    head.answering = {f"{NET}.50"}
    assert await head.ask("discover", mac(1), **RACK_100) is None

    head.answering = set()
    head.now += ANSWER_SECONDS - 1
    await head.reload(head.text)
    assert await head.ask("discover", mac(1), **RACK_100) is None
    assert (await head.select(mac(1), f"{NET}.50", **RACK_100)).kind == "nak"

    head.now += 1
    assert (await head.lease(mac(1))).ip == f"{NET}.50"


async def test_allocate_and_declared_networks_skip_addresses_that_answer(head):
    await head.start(two_racks(manta_rack(100, ranges("172.20.100", 10, 19)), node("cn1", mac(1), BONDED)))
    head.answering = addresses(10, 16, "172.20.100")

    await head.lease(mac(1))
    allocated = await head.allocate(mac(2), "manta", count=2, rack=100)

    assert {*allocated, *(await head.held())[mac(1)]} > addresses(17, 19, "172.20.100")
    assert await head.allocate(mac(3), "manta", rack=100) == Reason.POOL_EXHAUSTED


async def test_a_rack_is_pinged_at_once_and_a_known_node_does_not_wait_for_it(head):
    await head.start(two_racks())
    known = (await head.lease(mac(100))).ip
    waiting, all_are_waiting, timed_out = [], asyncio.Event(), asyncio.Event()

    async def answers(ip):
        waiting.append(ip)
        if len(waiting) == 40:
            all_are_waiting.set()
        await timed_out.wait()
        return False

    head.pinger.answers = answers
    rack = asyncio.gather(*(head.lease(mac(number)) for number in range(1, 41)))
    await all_are_waiting.wait()
    assert (await head.lease(mac(100))).ip == known
    timed_out.set()

    assert len({ack.ip for ack in await rack}) == len(waiting) == 40


@pytest.mark.only_on("sqlite")
async def test_the_check_can_be_turned_off(head):
    await head.start(with_range(50, 50))
    head.answering = {f"{NET}.50"}
    assert await head.inventory.answers_ping(Ip.parse(f"{NET}.50"))
    assert await head.ask("discover", mac(1), **RACK_100) is None

    await head.reload(with_range(50, 50, "[leases]\nping_check = false"))

    assert not await head.inventory.answers_ping(Ip.parse(f"{NET}.50"))
    assert (await head.lease(mac(1))).ip == f"{NET}.50"


def test_the_check_is_on_by_default_except_on_loopback_and_with_napi(tmp_path):
    def is_on(text):
        return load_site(write_site(tmp_path, text)).leases.ping_check

    napi = site(f'[napi]\nurl = "http://127.0.0.1:1"\nadmin_uuid = "{ADMIN_UUID}"\n')
    assert is_on(two_racks())
    assert not is_on(loopback_site(loopback_rack(100))) and not is_on(napi)
    assert "has no effect with [napi]" in only_fault(tmp_path, napi + "[leases]\nping_check = true")


@pytest.mark.parametrize("is_restarted", [False, True])
async def test_case_20_a_node_has_its_address_again_once_a_slip_in_the_ranges_is_corrected(
    head, is_restarted
):
    put_in_force = head.start if is_restarted else head.reload
    await head.start(with_range(10, 200))
    assert (await head.select(mac(1), old := f"{NET}.150", **RACK_100)).kind == "ack"

    await put_in_force(with_range(10, 20))
    stopgap = (await head.lease(mac(1))).ip
    assert stopgap in addresses(10, 20) and (await head.lease(mac(1))).ip == stopgap
    await put_in_force(head.text)
    assert any(old in warning and "no longer fits" in warning for warning in head.warnings)

    await put_in_force(with_range(10, 200))
    assert (await head.select(mac(2), old, **RACK_100)).kind == "nak"
    assert (await renew(head, mac(1), stopgap)).kind == "ack", "a running node is not readdressed"
    assert (await head.lease(mac(1))).ip == old
    await head.restart()
    assert await head.held() == {mac(1): {old}}


async def test_a_pin_that_comes_and_goes_leaves_a_node_its_former_address(head):
    await head.start(with_range(10, 200))
    await head.select(mac(1), old := f"{NET}.150", **RACK_100)
    await head.reload(with_range(10, 20))
    head.now += 1
    stopgap = (await head.lease(mac(1))).ip

    await head.reload(with_range(10, 20, node("cn1", mac(1), f'ip = "{NET}.5"')))
    await head.reload(with_range(10, 200))

    assert head.warnings == [] and (await renew(head, mac(1), stopgap)).kind == "ack"
    assert (await head.lease(mac(1))).ip == old
