"""The local inventory's rules, seen through DHCP."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from booter.model.addresses import Ip
from booter.model.refusal import Reason
from booter.store.ledger import Ledger
from tests.support.head import RACK_100, RACK_222, Head
from tests.support.packets import mac
from tests.support.postgres import locked, sql
from tests.support.sites import network, node, ranges, site, two_racks

DAY = 86400


@pytest.fixture
def until_blocked(monkeypatch):
    """Returns a coroutine function that ends once a request is waiting for another's write."""
    blocked, wait_for_writes = asyncio.Event(), Ledger.wait_for_writes

    async def noting(ledger, *keys):
        if any(map(ledger.is_pending, keys)):
            blocked.set()
        await wait_for_writes(ledger, *keys)

    monkeypatch.setattr(Ledger, "wait_for_writes", noting)
    return lambda: asyncio.wait_for(blocked.wait(), 10)


def small(last, *sections):
    """Rack 100 has .10 up to .`last`."""
    return two_racks(*sections, rack_100=ranges("192.168.100", 10, last))


def pin(number, ip):
    return node(f"cn{number}", mac(number), f'ip = "{ip}"')


async def offered(head, number, **fields):
    offer = await head.ask("discover", mac(number), **(fields or RACK_100))
    return offer.ip if offer else head.reason


async def test_address_outlives_its_lease_a_dhcp_release_and_a_restart(head):
    await head.start(small(10))
    ack = await head.lease(mac(1))
    assert await head.ask("release", mac(1), ciaddr=ack.ip) is None
    head.now += 900 * DAY
    await head.restart()
    assert await offered(head, 2) is Reason.POOL_EXHAUSTED
    assert await offered(head, 1) == ack.ip


async def test_two_heads_and_both_relays_of_a_pair_offer_the_same_address(head, tmp_path):
    other = Head(tmp_path / "other")
    await head.start(two_racks())
    await other.start(two_racks())
    offers = [await offered(head, number) for number in range(1, 6)]
    assert [await offered(other, number) for number in range(5, 0, -1)] == offers[::-1]
    assert await offered(head, 1, giaddr="192.168.100.2") == offers[0]
    assert len(set(offers)) == 5
    await other.stop()


async def test_what_is_never_handed_out(head):
    extra = """resolvers = ["10.64.0.2"]
        routes = { "10.9.0.0/16" = "10.64.0.4" }
        ranges = [{ start = "10.64.0.0", end = "10.64.0.12" }, { start = "10.64.0.255", end = "10.64.0.255" },
                  { start = "10.64.0.13", end = "10.64.0.99", tags = ["vip"] }]"""
    rack = '[racks.7]\nrelays = ["10.64.0.5"]\nip_helpers = ["10.64.0.6"]'
    elsewhere = network("admin_rack_7", "10.65.7", 'ntp_servers = ["10.64.0.3"]')
    await head.start(site(network("admin", "10.64.0", extra), rack, elsewhere, pin(99, "10.64.0.8")))
    await offered(head, 1, giaddr="10.64.0.7")
    await head.restart()

    given = {(await head.lease(mac(number), broadcast=True)).ip for number in (1, 2, 3)}
    assert given == {"10.64.0.10", "10.64.0.11", "10.64.0.12"}
    assert await offered(head, 4, broadcast=True) is Reason.POOL_EXHAUSTED
    for last in (*range(10), 13, 255):
        assert (await head.select(mac(4), f"10.64.0.{last}", broadcast=True)).kind == "nak"


async def test_made_up_giaddrs_cannot_drain_a_network(head):
    await head.start(two_racks())
    for last in range(2, 255):
        await head.ask("inform", mac(1), ciaddr="192.168.100.1", giaddr=f"192.168.100.{last}")
        await asyncio.sleep(0.001)
    await head.restart()
    assert (await head.inventory.addresses.usage())["admin_rack_100"].free >= 253 * 7 // 8


async def test_relay_on_an_address_already_given_is_reported(head):
    await head.start(two_racks())
    ip = (await head.lease(mac(1))).ip
    await offered(head, 2, giaddr=ip)
    assert f"booter release {mac(1)}" in head.event.message
    assert await offered(head, 1) == ip


async def test_discovers_alone_cannot_drain_a_network(head):
    await head.start(small(12))
    offers = [await offered(head, number) for number in range(1, 50)]
    assert len(set(offers[:3])) == 3 and offers[3:6] == offers[:3], "the oldest offer yields"
    assert (await head.inventory.addresses.usage())["admin_rack_100"].free == 3
    await head.lease(mac(100))


async def test_first_request_wins_offer_or_not(head):
    await head.start(two_racks())
    ip = await offered(head, 1)
    assert (await head.select(mac(2), ip, **RACK_100)).kind == "ack"
    assert (await head.select(mac(1), ip, **RACK_100)).kind == "nak"
    assert await offered(head, 1) != ip


async def test_simultaneous_requests_leave_one_owner_per_address_and_one_address_per_mac(head):
    await head.start(two_racks())
    claims = [(mac(n), f"192.168.100.{last}") for n in (1, 2, 3) for last in (10, 11, 12)] * 2
    replies = await asyncio.gather(*(head.select(each, ip, **RACK_100) for each, ip in claims))
    acked = {(reply.mac, reply.ip) for reply in replies if reply.kind == "ack"}
    await head.restart()
    assert acked == {(each, ip) for each, ips in (await head.held()).items() for ip in ips}
    assert len(acked) == len({each for each, _ in acked}) == len({ip for _, ip in acked}) == 3


async def test_a_running_node_that_the_database_lost_keeps_its_free_address(head):
    await head.start(small(20))
    assert (await head.ask("request", mac(1), ciaddr="192.168.100.15")).kind == "ack"
    assert await head.held() == {mac(1): {"192.168.100.15"}}
    assert await head.ask("request", mac(2), ciaddr="192.168.100.99") is None, "it may be another server's"


async def test_freed_addresses_are_reused_last_and_oldest_first(head):
    await head.start(small(12))
    first, second = [(await head.lease(mac(number))).ip for number in (1, 2)]
    for number in (2, 1):
        head.now += 1
        await head.inventory.addresses.release(mac(number), None)
    await head.restart()
    assert [(await head.lease(mac(number))).ip for number in (1, 4, 5)][1:] == [second, first]


async def test_declined_address_rests_for_an_hour(head):
    await head.start(small(11))
    bad = (await head.lease(mac(1))).ip
    await head.ask("decline", mac(2), ip=bad, **RACK_100)
    assert await offered(head, 1) == bad, "only its holder can decline it"
    await head.ask("decline", mac(1), ip=bad, **RACK_100)
    assert bad in head.event.message
    assert (await head.lease(mac(1))).ip != bad
    await head.restart()
    head.now += 3599
    assert await offered(head, 2) is Reason.POOL_EXHAUSTED
    assert (await head.select(mac(2), bad, **RACK_100)).kind == "nak"
    head.now += 2
    assert (await head.lease(mac(2))).ip == bad


async def test_declined_pin_stays(head):
    await head.start(two_racks(pin(1, "192.168.100.10")))
    await head.ask("decline", mac(1), ip="192.168.100.10", **RACK_100)
    assert "pinned" in head.event.message and await offered(head, 1) == "192.168.100.10"


async def test_reclaim_takes_the_longest_unseen_lease_and_only_when_full(head):
    await head.start(small(13, "[leases]\nreclaim_after_days = 7", pin(9, "192.168.100.13")))
    renewed, stale = (await head.lease(mac(1))).ip, (await head.lease(mac(2))).ip
    head.now += 6 * DAY
    await head.ask("request", mac(1), ciaddr=renewed)
    await head.restart()
    head.now += 2 * DAY
    assert (await head.select(mac(3), stale, **RACK_100)).kind == "nak", "an address is still free"
    assert (await head.lease(mac(3))).ip not in (renewed, stale)
    assert (await head.lease(mac(4))).ip == stale
    assert await offered(head, 5) is Reason.POOL_EXHAUSTED
    assert mac(2) not in await head.held()


async def test_reclaim_never_takes_a_running_lease_or_one_whose_node_came_back(head):
    await head.start(small(10, f"[leases]\nreclaim_after_days = 1\nseconds = {3 * DAY}"))
    ip = (await head.lease(mac(1))).ip
    head.now += 2 * DAY
    assert await offered(head, 2) is Reason.POOL_EXHAUSTED
    head.now += 2 * DAY
    assert await offered(head, 2) == ip
    await head.lease(mac(1))
    assert (await head.select(mac(2), ip, **RACK_100)).kind == "nak"


async def test_reclaim_honours_the_lease_that_was_granted_not_todays_setting(head):
    await head.start(small(10, f"[leases]\nreclaim_after_days = 1\nseconds = {7 * DAY}"))
    await head.lease(mac(1))
    await head.start(small(10, "[leases]\nreclaim_after_days = 1\nseconds = 60"))
    head.now += 2 * DAY
    assert await offered(head, 2) is Reason.POOL_EXHAUSTED


async def test_return_of_a_long_absent_node_is_on_disk_before_its_ack(head):
    await head.start(small(10, "[leases]\nreclaim_after_days = 7"))
    await head.lease(mac(1))
    head.now += 30 * DAY
    await head.lease(mac(1))
    if head.database:
        assert sql(head.database, "SELECT expires FROM booter_addresses") == [(head.now + DAY,)]
    else:
        with sqlite_of(head) as db:
            assert db.execute("SELECT expires FROM addresses").fetchall() == [(head.now + DAY,)]


@pytest.mark.parametrize("pins", [["100.10"], ["100.10", "100.11"], ["222.10"], ["100.10", "222.10"]])
async def test_undoing_a_pin_that_was_never_taken_up_changes_nothing(head, pins):
    await head.start(two_racks())
    ip = (await head.lease(mac(1))).ip
    for each in pins:
        await head.reload(two_racks(pin(1, f"192.168.{each}")))
    await head.reload(two_racks())
    assert (head.warnings, await head.held()) == ([], {mac(1): {ip}})
    assert (await head.ask("request", mac(1), ciaddr=ip)).kind == "ack"


async def test_move_commits_at_the_ack(head):
    await head.start(two_racks())
    old = (await head.lease(mac(1))).ip
    assert (await head.ask("request", mac(1), ip=old, **RACK_222)).kind == "nak"
    assert head.reason is Reason.MOVED_RACK
    new = await offered(head, 1, **RACK_222)
    assert await head.held() == {mac(1): {old}}
    await head.select(mac(1), new, **RACK_222)
    assert (await head.ask("request", mac(1), ciaddr=old)).kind == "nak", "a late renewal undoes no move"
    assert await head.held() == {mac(1): {new}} and new.startswith("192.168.222.")


@pytest.mark.parametrize("section", ['[leases]\non_move = "refuse"', pin(1, "192.168.100.10")])
async def test_move_refused(head, section):
    await head.start(two_racks(section))
    old = (await head.lease(mac(1))).ip
    assert await offered(head, 1, **RACK_222) is Reason.MOVED_RACK
    assert await head.select(mac(1), "192.168.222.50", **RACK_222) is None
    assert await head.held() == {mac(1): {old}}


async def test_enroll_off_serves_declared_and_known_nodes_only(head):
    await head.start(two_racks())
    known = await head.lease(mac(1))
    await head.reload(two_racks("[leases]\nenroll = false", node("cn2", mac(2))))
    await head.lease(mac(2))
    await head.ask("decline", mac(1), ip=known.ip, **RACK_100)
    await head.lease(mac(1))
    assert await offered(head, 3) is Reason.UNKNOWN_NODE
    assert await head.select(mac(3), "192.168.100.50", **RACK_100) is None


async def test_pin_on_anothers_address_waits_for_release(head):
    await head.start(two_racks())
    ip = (await head.lease(mac(1))).ip
    await head.reload(two_racks(pin(2, ip)))
    assert f"booter release {mac(1)}" in head.warnings[0]
    assert (await head.lease(mac(1))).ip == ip
    meanwhile = (await head.lease(mac(2))).ip
    await head.inventory.addresses.release(mac(1), None)
    assert await head.held() == {mac(2): {ip, meanwhile}}
    assert (await head.lease(mac(2))).ip == ip


async def test_a_newly_pinned_node_keeps_its_old_address_until_it_takes_the_pin(head):
    await head.start(small(10))
    old = (await head.lease(mac(1))).ip
    await head.reload(small(10, pin(1, "192.168.100.50"), pin(2, old)))
    assert await offered(head, 3) is Reason.POOL_EXHAUSTED
    assert (await head.ask("request", mac(1), ciaddr=old)).kind == "nak"
    assert (await head.lease(mac(1))).ip == "192.168.100.50"
    assert (await head.lease(mac(2))).ip == old


async def test_pin_is_released_only_once_it_has_left_the_site_file(head):
    await head.start(two_racks(pin(1, "192.168.100.10")))
    assert (await head.inventory.addresses.release(mac(1), None)).reason is Reason.NOT_RELEASABLE
    await head.reload(two_racks())
    assert await offered(head, 1) == "192.168.100.10"
    assert await head.inventory.addresses.release(mac(1), None) == [Ip.parse("192.168.100.10")]


@pytest.mark.parametrize(
    "changed",
    [two_racks(rack_100=ranges("192.168.100", 50, 60)), site(network("admin_rack_222", "192.168.222"))],
)
async def test_assignment_that_no_longer_fits_is_kept_reported_and_not_acked(head, changed):
    await head.start(small(10))
    ip = (await head.lease(mac(1))).ip
    await head.start(changed)
    assert ip in head.warnings[0] and await head.held() == {mac(1): {ip}}
    assert await head.ask("request", mac(1), ciaddr=ip) is None
    await head.reload(small(10))
    assert (await head.ask("request", mac(1), ciaddr=ip)).kind == "ack"


async def test_a_typo_in_a_subnet_naks_no_running_node(head):
    await head.start(two_racks())
    ip = (await head.lease(mac(1))).ip
    await head.reload(two_racks().replace("192.168.100.", "192.168.10."))
    assert await head.ask("request", mac(1), ciaddr=ip, **RACK_100) is None
    assert await head.ask("request", mac(1), ip=ip, **RACK_100) is None
    assert (await head.ask("request", mac(1), ip=ip, giaddr="192.168.10.1")).kind == "nak"


async def test_a_pin_in_another_rack_is_reported_while_the_node_stays_put(head):
    await head.start(two_racks())
    ip = (await head.lease(mac(1))).ip
    await head.reload(two_racks(pin(1, "192.168.222.10")))
    assert (await head.lease(mac(1))).ip == ip and "pinned to 192.168.222.10" in head.event.message
    assert (await head.lease(mac(1), **RACK_222)).ip == "192.168.222.10"


async def test_a_request_that_waits_through_a_reload_is_answered_from_one_site(head, until_blocked):
    await head.start(two_racks())
    ip = (await head.lease(mac(1))).ip
    with locked(head.directory, head.database):
        asks = [
            asyncio.create_task(head.ask(kind, mac(1), ip=ip, **RACK_100)) for kind in ("decline", "discover")
        ]
        await until_blocked()
        await head.reload(two_racks().replace("192.168.100.", "10.100.0."))
        assert not any(task.done() for task in asks)
    _, offer = await asyncio.gather(*asks)
    assert offer.ip.startswith("10.100.0.") and offer.options["router"] == "10.100.0.1"


async def test_renumbered_rack_is_no_move(head):
    refuse = '[leases]\non_move = "refuse"'
    await head.start(two_racks(refuse))
    await head.lease(mac(1))
    await head.reload(site(network("admin_rack_100", "10.100.0"), refuse))
    ack = await head.lease(mac(1), giaddr="10.100.0.1")
    assert await head.held() == {mac(1): {ack.ip}}


def sqlite_of(head):
    return closing(sqlite3.connect(head.directory / "state/booter.db", isolation_level=None))


@pytest.mark.only_on("sqlite")
async def test_the_database_has_the_last_word(head):
    await head.start(small(11))
    ip = await offered(head, 1)
    with sqlite_of(head) as db:
        db.execute(
            "INSERT INTO addresses VALUES (?, 'lease', ?, '192.168.100.0/24', 'admin_rack_100', 0, 0)",
            (ip, mac(2)),
        )
    assert await head.select(mac(1), ip, **RACK_100) is None
    assert (await head.lease(mac(1))).ip != ip
    assert await offered(head, 2) == ip


async def test_no_ack_before_the_commit_yet_known_nodes_wait_for_none(head, until_blocked):
    await head.start(two_racks())
    known = await head.lease(mac(1))
    with locked(head.directory, head.database):
        twice = [asyncio.create_task(head.select(mac(2), "192.168.100.7", **RACK_100)) for _ in range(2)]
        await until_blocked()
        await asyncio.sleep(0.1)  # An ACK that did not wait for the commit would be out by now.
        assert (await head.lease(mac(1))).ip == known.ip
        assert not any(task.done() for task in twice)
    assert [reply.kind for reply in await asyncio.gather(*twice)] == ["ack", "ack"]


async def test_an_ipv6_network_is_counted_but_never_leased(head):
    await head.start(two_racks('[networks.v6]\nnic_tag = "admin_rack_100"\nsubnet = "2001:db8:100::/64"'))
    assert (await head.inventory.addresses.usage())["v6"].free == 2**64 - 1
    assert (await head.lease(mac(1), giaddr="10.255.0.1", circuit="100")).ip.startswith("192.168.100.")
