"""An address that is in use goes to nobody else."""

import asyncio

import pytest

from booter.config.site_file import load_site
from booter.explain.pings import ping_warnings
from booter.inventory.pool import ANSWER_SECONDS
from booter.model.addresses import Ip
from booter.model.refusal import Reason
from booter.ping import CannotPing
from tests.support.head import RACK_100, RACK_222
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
DAY = 86400
RECLAIM = "[leases]\nreclaim_after_days = 30"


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
    assert await head.ask("discover", mac(1), **RACK_100) is None

    await head.reload(with_range(50, 50, "[leases]\nping_check = false"))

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


async def test_case_21_a_released_address_is_not_given_out_while_it_answers(head):
    await head.start(with_range(50, 50))
    ip = (await head.lease(mac(1))).ip
    head.answering = {ip}
    await renew(head, mac(1), ip)
    head.now += 1

    assert await head.inventory.addresses.release(mac(1), None) == [Ip.parse(ip)]

    for _ in range(3):
        assert await head.ask("discover", mac(2), **RACK_100) is None
        assert (await head.select(mac(2), ip, **RACK_100)).kind == "nak"
        assert await head.allocate(mac(3), "admin", rack=100) == Reason.POOL_EXHAUSTED
        head.now += ANSWER_SECONDS
    head.answering = set()
    assert (await head.lease(mac(2))).ip == ip


def test_case_21_release_warns_of_a_lease_that_is_still_running(start_daemon, relay_for):
    daemon = start_daemon(loopback_site(loopback_rack(100)))
    ip = relay_for(daemon, 100).lease(mac(1)).ip
    assert daemon.run("allocate", mac(2), "--network", "admin", "--rack", "100").returncode == 0

    warning = daemon.run("release", mac(1)).stderr

    assert f"the lease of {mac(1)} on {ip} runs for another 23 h" in warning
    assert "leases.ping_check is off" in warning
    assert daemon.run("release", mac(2)).stderr == ""


async def test_a_silence_from_before_an_address_was_used_does_not_count_afterwards(head):
    await head.start(with_range(50, 50))
    ip = (await head.ask("discover", mac(2), **RACK_100)).ip
    assert (await head.lease(mac(1))).ip == ip
    head.answering = {ip}

    await head.inventory.addresses.release(mac(1), None)

    assert (await head.select(mac(2), ip, **RACK_100)).kind == "nak"


async def is_reclaimed(head):
    await head.inventory.cluster.catch_up()  # On PostgreSQL, only what it has read of the other heads counts.
    await head.inventory.cluster.catch_up()
    return await head.ask("discover", mac(9), **RACK_100) is not None


@pytest.mark.parametrize("is_restarted", [False, True])
async def test_case_24_a_step_of_the_clock_does_not_age_a_lease(head, is_restarted):
    await head.start(with_range(50, 50, RECLAIM))
    head.now += 50 * DAY
    await head.lease(mac(1))
    head.now += 5

    head.step_clock(40 * DAY)
    if is_restarted:
        await head.restart()

    assert not await is_reclaimed(head) and "the clock was set" in head.event.message
    head.now += 29 * DAY
    assert not await is_reclaimed(head)
    head.now += DAY
    assert await is_reclaimed(head)


async def test_case_24_a_lease_that_was_renewed_while_the_clock_was_behind_is_not_old(head):
    await head.start(with_range(50, 50, RECLAIM))
    head.now += 2 * DAY
    head.step_clock(-40 * DAY)
    await head.lease(mac(1))

    head.step_clock(40 * DAY)

    assert not await is_reclaimed(head)


async def test_case_24_a_restart_does_not_make_a_step_look_like_time_that_has_passed(head):
    await head.start(with_range(50, 50, RECLAIM))
    await head.lease(mac(1))
    head.step_clock(40 * DAY)
    await head.lease(mac(2), **RACK_222)

    await head.restart()

    assert not await is_reclaimed(head)


async def test_a_restart_does_not_start_a_nodes_time_away_anew(head):
    await head.start(with_range(50, 50, RECLAIM))
    await head.lease(mac(1))
    head.now += 29.5 * DAY
    await head.lease(mac(2), **RACK_222)

    await head.restart()
    head.now += DAY

    assert await is_reclaimed(head)


async def test_an_old_lease_is_not_reclaimed_while_it_answers(head):
    await head.start(with_range(50, 51, RECLAIM))
    static = (await head.lease(mac(1))).ip
    head.now += 1
    gone = (await head.lease(mac(2))).ip
    head.answering = {static}
    head.now += 40 * DAY

    assert await is_reclaimed(head) and (await head.lease(mac(9))).ip == gone
    assert (await renew(head, mac(3), static)).kind == "nak"
    assert (await head.lease(mac(1))).ip == static


async def test_a_router_that_answers_every_ping_does_not_drain_a_network(head):
    await head.start(two_racks())
    head.answering = addresses(0, 255)

    assert len({(await head.lease(mac(number))).ip for number in range(1, 41)}) == 40

    (warning,) = head.warnings
    assert f"the router at {NET}.1" in warning
    await head.reload(head.text)
    assert await ping_warnings(
        head.inventory.site.networks, head.inventory.site, head.inventory.addresses
    ) == [warning]
    assert (await head.inventory.addresses.usage())["admin_rack_100"].free == 253 - 40

    head.answering = set()
    await head.lease(mac(41))
    assert (
        await ping_warnings(head.inventory.site.networks, head.inventory.site, head.inventory.addresses) == []
    )


@pytest.mark.parametrize("answering", [addresses(1, 254), addresses(0, 100)], ids=["full", "larger-link"])
async def test_many_hosts_are_not_taken_for_such_a_router(head, answering):
    await head.start(with_range(10, 100))
    head.answering = answering

    assert await head.ask("discover", mac(1), **RACK_100) is None
    assert "91 kept out" in head.event.message and "a router that answers every ping" in head.event.message


async def test_a_head_that_cannot_ping_says_so_and_serves_only_known_nodes(head):
    def refuse(*_):
        raise CannotPing("booter cannot open an ICMP socket")

    await head.start(two_racks())
    known = (await head.lease(mac(1))).ip
    head.pinger.open = head.pinger.answers = refuse

    await head.restart()

    assert any("no new address is given out" in warning for warning in head.warnings)
    assert await head.ask("discover", mac(2), **RACK_100) is None
    assert "cannot open an ICMP socket" in head.event.message and "ping_check = false" in head.event.message
    assert (await head.lease(mac(1))).ip == known


async def test_a_known_node_does_not_wait_for_the_ping_of_an_address_that_it_lacks(head):
    text = two_racks(manta_rack(100, ranges("172.20.100", 10, 10)), node("cn1", mac(1), BONDED))
    await head.start(text)
    head.answering = {"172.20.100.10"}
    ip = (await head.lease(mac(1))).ip
    head.now += ANSWER_SECONDS
    timed_out = asyncio.Event()

    async def answers(_):
        return not await timed_out.wait()

    head.pinger.answers = answers
    assert (await renew(head, mac(1), ip)).kind == "ack"

    timed_out.set()
    while (await head.held())[mac(1)] != {ip, "172.20.100.10"}:
        await asyncio.sleep(0.01)


async def test_callers_of_allocate_ping_different_freed_addresses_at_once(head):
    await head.start(two_racks(manta_rack(100, ranges("172.20.100", 10, 17))))
    await head.allocate(mac(100), "manta", count=8, rack=100)
    await head.inventory.addresses.release(mac(100), None)
    head.pinged.clear()

    given = await asyncio.gather(*(head.allocate(mac(number), "manta", rack=100) for number in range(1, 9)))

    assert sorted(head.pinged) == sorted(ip for (ip,) in given)
