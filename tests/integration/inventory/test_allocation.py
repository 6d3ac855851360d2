"""allocate, bind and release, on a real database."""

import asyncio
import sqlite3
import tracemalloc
from contextlib import closing

import pytest

from booter.inventory import allocation
from booter.store.errors import InventoryUnavailable
from tests.support.head import RACK_100, RACK_222
from tests.support.packets import mac
from tests.support.postgres import sql
from tests.support.sites import MANTA_V6, manta_rack, network, node, ranges, two_racks

VM, CN1, CN2, CN3 = mac(90), mac(1), mac(2), mac(3)
THIRTY = ranges("172.20.100", 10, 39)
TAGGED = """ranges = [
  { start = "172.20.100.10", end = "172.20.100.12" },
  { start = "172.20.100.20", end = "172.20.100.21", tags = ["vip"] },
  { start = "172.20.100.30", end = "172.20.100.31", tags = ["VIP", "floating"] },
]"""


def site(*sections, manta=THIRTY):
    return two_racks(manta_rack(100, manta), manta_rack(222), *sections)


async def with_hosts(head, text):
    await head.start(text)
    for host, rack in ((CN1, RACK_100), (CN2, RACK_100), (CN3, RACK_222)):
        await head.lease(host, **rack)


def dump(head):
    if head.database:
        queries = (
            "booter_addresses WHERE kind <> 'lease' ORDER BY address",
            "booter_records ORDER BY part, mac",
        )
        return [sql(head.database, f"SELECT * FROM {each}") for each in queries]
    with closing(sqlite3.connect(head.directory / "state/booter.db")) as database:
        return [line for line in database.iterdump() if "'lease'" not in line]


async def test_ten_concurrent_calls_for_four_from_thirty(head):
    await head.start(site())
    results = await asyncio.gather(*(head.allocate(mac(n), "manta", 4, rack=100) for n in range(10)))
    sets = [each for each in results if each != "pool-exhausted"]
    assert [len(each) for each in sets] == [4] * 7
    assert len({ip for each in sets for ip in each}) == 28
    await head.restart()
    assert sorted(map(sorted, (await head.held()).values())) == sorted(map(sorted, sets))
    assert (await head.inventory.addresses.usage())["manta_rack_100"].free == 2


async def test_a_refused_call_changes_nothing(head):
    await with_hosts(head, site())
    await head.allocate(VM, "manta", 31)
    before, usage = dump(head), await head.inventory.addresses.usage()
    assert await head.bind(VM, CN1) == "pool-exhausted"
    assert await head.allocate(mac(91), "manta", 31, host=CN1) == "pool-exhausted"
    assert await head.allocate(CN1, "manta", rack=222) == "segment-mismatch"
    assert await head.allocate(mac(91), "manta", family=6, rack=222) == "unknown-network"
    assert await head.allocate(mac(91), "manta", host=mac(77)) == "unknown-host"
    assert await head.bind(mac(91), CN1) == "unknown-node"
    assert (dump(head), await head.inventory.addresses.usage()) == (before, usage)


async def test_a_call_spans_a_racks_subnets_only_when_none_has_room_alone(head):
    second = network("more", "172.21.100", f'nic_tag = "manta_rack_100"\n{ranges("172.21.100", 10, 49)}')
    await head.start(site(second))
    assert {ip[:7] for ip in await head.allocate(mac(1), "manta", 35, rack=100)} == {"172.21."}
    spanning = await head.allocate(mac(2), "manta", 35, rack=100)
    assert len(set(spanning)) == 35 and {ip[:7] for ip in spanning} == {"172.20.", "172.21."}
    assert await head.allocate(mac(3), "manta", rack=100) == "pool-exhausted"


async def test_tagged_ranges_are_given_only_for_their_tag(head):
    await head.start(site(manta=TAGGED))
    usage = (await head.inventory.addresses.usage())["manta_rack_100"]
    assert (usage.free, usage.free_by_tag) == (3, {"vip": 4, "floating": 2})
    assert await head.allocate(VM, "manta", 4, rack=100) == "pool-exhausted"
    assert await head.allocate(VM, "manta", 2, tag="floating", rack=100) == ["172.20.100.30", "172.20.100.31"]
    assert await head.allocate(VM, "manta", 3, tag="vip") == "pool-exhausted"
    assert await head.allocate(VM, "manta", 2, tag="vip") == ["172.20.100.20", "172.20.100.21"]


async def test_a_64_costs_what_a_24_does(head):
    async def cost(family):
        tracemalloc.start()
        await head.start(site(MANTA_V6, manta=""))
        given = await head.allocate(mac(family), "manta", 200, family, rack=100)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        await head.inventory.addresses.release(mac(family), None)
        assert len(set(given)) == 200
        return peak, given

    (four, _), (six, given) = await cost(4), await cost(6)
    assert six < 2 * four and all(ip.startswith("2001:db8:100:") for ip in given)


async def test_freed_addresses_come_last_and_offers_after_them(head):
    await head.start(two_racks(rack_100=ranges("192.168.100", 10, 12)))
    (freed,) = await head.allocate(mac(1), "admin", rack=100)
    await head.inventory.addresses.release(mac(1), None)
    offered = (await head.ask("discover", mac(2), **RACK_100)).ip
    given = [(await head.allocate(VM, "admin", rack=100))[0] for _ in range(3)]
    assert given[1:] == [freed, offered]
    assert (await head.select(mac(2), offered, **RACK_100)).kind == "nak"


async def test_a_key_makes_a_retry_idempotent(head):
    await with_hosts(head, site())
    first, *retries = await asyncio.gather(
        *(head.allocate(VM, "manta", 3, host=CN1, key="k") for _ in range(5))
    )
    await head.restart()
    assert [*retries, await head.allocate(VM, "manta", 3, host=CN1, key="k")] == [first] * 5
    assert await head.allocate(VM, "manta", 2, host=CN1, key="k") == "key-reused"
    assert await head.allocate(VM, "manta", 3, host=CN3, key="k") == "segment-mismatch"
    assert (await head.held())[VM] == set(first)

    await head.inventory.addresses.release(VM, None)
    assert len(await head.allocate(VM, "manta", 2, host=CN3, key="k")) == 2


async def test_a_deferred_nic_gets_all_that_it_asked_for_when_bound(head):
    await with_hosts(head, site(MANTA_V6))
    assert await head.allocate(VM, "manta", 2, key="k") == await head.allocate(VM, "manta", 2, key="k") == []
    await head.allocate(VM, "manta", family=6)
    await head.restart()
    assert VM not in await head.held()
    assert await head.inventory.ipam.racks_for(VM) == {"100"}
    assert await head.bind(VM, CN3) == "unknown-network"

    bound = await head.bind(VM, CN1)
    assert [ip[:8] for ip in bound] == ["172.20.1", "172.20.1", "2001:db8"]
    assert await head.allocate(VM, "manta", 2, key="k") == bound[:2]
    assert await head.bind(VM, CN2) == await head.bind(VM, CN2) == bound
    assert await head.bind(VM, CN3) == "segment-mismatch"
    await head.restart()
    assert head.inventory.ipam.guests()[VM].host == CN2


async def test_room_counts_all_deferred_calls_together(head):
    await with_hosts(head, site())
    await head.allocate(VM, "manta", 20)
    assert await head.inventory.ipam.racks_for(VM) == {"100", "222"}
    await head.allocate(VM, "manta", 11)
    assert await head.inventory.ipam.racks_for(VM) == {"222"}


async def test_a_site_wide_address_works_in_every_rack_without_its_own(head):
    await with_hosts(head, site(network("external", "203.0.113")))
    given = await head.allocate(VM, "external", host=CN1)
    assert await head.inventory.ipam.racks_for(VM) == {None, "100", "222"}
    assert await head.bind(VM, CN3) == given
    assert (await head.allocate(VM, "manta"))[0].startswith("172.20.222.")
    assert await head.bind(VM, CN1) == "segment-mismatch"


async def test_a_machine_that_boots_gets_what_was_deferred_for_it(head):
    await head.start(site())
    await head.allocate(CN1, "manta", 2)
    await head.lease(CN1, **RACK_222)
    assert sorted(ip[:11] for ip in (await head.held())[CN1]) == ["172.20.222."] * 2 + ["192.168.222"]


@pytest.mark.parametrize("owner", [CN1, mac(11)])
async def test_an_allocated_address_keeps_its_node_in_the_rack(head, owner):
    await head.start(site(node("cn1", CN1, f'interfaces = [{{ name = "eth1", mac = "{mac(11)}" }}]')))
    await head.lease(CN1)
    (ip,) = await head.allocate(owner, "manta")
    assert await head.ask("discover", CN1, **RACK_222) is None
    assert head.reason == "moved-rack" and f"booter release {owner} --address {ip}" in head.event.message
    assert await head.select(CN1, "192.168.222.9", **RACK_222) is None

    await head.inventory.addresses.release(owner, head.inventory.leases.known(owner)[-1].ip)
    assert (await head.lease(CN1, **RACK_222)).ip.startswith("192.168.222.")


async def test_an_allocation_in_flight_wins_over_a_move(head):
    cn1 = node("cn1", CN1, f'interfaces = [{{ name = "eth1", mac = "{mac(11)}" }}]')
    await head.start(site(cn1, "[leases]\nping_check = false"))  # It is in flight only after its ping.
    await head.lease(CN1)
    given, reply = await asyncio.gather(
        head.allocate(mac(11), "manta"), head.select(CN1, "192.168.222.9", **RACK_222)
    )
    assert (given[0][:11], reply, head.reason) == ("172.20.100.", None, "moved-rack")


async def test_dhcp_gives_a_nic_its_allocated_address_and_never_takes_one(head):
    text = two_racks("[leases]\nreclaim_after_days = 1\nseconds = 60", rack_100=ranges("192.168.100", 10, 12))
    await head.start(text)
    given = await head.allocate(CN1, "admin", 2, rack=100)
    assert (await head.lease(CN1)).ip == given[0]
    await head.ask("decline", CN1, ip=given[0], **RACK_100)
    head.now += 10 * 86400
    await head.restart()
    assert (await head.lease(CN1)).ip == given[0]

    leased = (await head.lease(CN2)).ip
    head.now += 10 * 86400
    assert (await head.lease(CN3)).ip == leased
    assert (await head.held())[CN1] == set(given)


async def test_a_lease_stays_the_nodes_own_beside_allocated_admin_addresses(head):
    await head.start(two_racks())
    leased = (await head.lease(CN1)).ip
    extra = await head.allocate(CN1, "admin", 2)
    assert (await head.lease(CN1)).ip == leased
    assert (await head.held())[CN1] == {leased, *extra}


async def test_an_allocation_that_no_longer_fits_is_kept_and_reported(head):
    await head.start(site())
    (ip,) = await head.allocate(VM, "manta", rack=100)
    await head.reload(site(manta=ranges("172.20.100", 100, 110)))
    assert [line.split()[0] for line in head.warnings] == [ip]
    await head.reload(site())
    assert (head.warnings, await head.held()) == ([], {VM: {ip}})


@pytest.mark.only_on("sqlite")
async def test_a_failed_write_gives_nothing_away(head):
    await head.start(site())
    with closing(sqlite3.connect(head.directory / "state/booter.db")) as database:
        database.execute("CREATE TRIGGER full BEFORE INSERT ON nics BEGIN SELECT RAISE(ABORT, 'full'); END")
        with pytest.raises(InventoryUnavailable):
            await head.allocate(VM, "manta", 30, rack=100, key="k")
        database.execute("DROP TRIGGER full")
    assert (await head.held(), dict(head.inventory.ipam.guests())) == ({}, {})
    assert len(await head.allocate(VM, "manta", 30, rack=100, key="k")) == 30


@pytest.mark.only_on("sqlite")
async def test_the_database_has_the_last_word_on_a_nic(head):
    await head.start(site())
    with closing(sqlite3.connect(head.directory / "state/booter.db")) as database, database:
        database.execute("INSERT INTO nics VALUES (?, NULL, '222', '[]')", (VM,))
    with pytest.raises(InventoryUnavailable, match="caught up"):
        await head.allocate(VM, "manta")
    assert (await head.allocate(VM, "manta"))[0].startswith("172.20.222.")


async def test_limits(head, monkeypatch):
    await head.start(site(MANTA_V6))
    for _ in range(4):
        await head.allocate(VM, "manta", 1024, 6, rack=100)
    assert await head.allocate(VM, "manta") == "over-limit"
    results = [await head.allocate(CN1, "manta") for _ in range(allocation.MAX_ORDERS + 1)]
    assert results[-2:] == [[], "over-limit"]
    monkeypatch.setattr(allocation, "MAX_NICS", 2)
    assert await head.allocate(CN2, "manta") == "over-limit"
    assert len(await head.inventory.addresses.release(VM, None)) == 4096
    assert await head.allocate(CN2, "manta") == []


async def test_a_machine_never_becomes_a_guest_and_a_guest_is_no_host(head):
    await with_hosts(head, site())
    await head.allocate(CN1, "manta", host=CN2)
    await head.bind(CN1, CN2)
    assert head.inventory.ipam.guests()[CN1].host is None
    await head.allocate(VM, "manta", host=CN1)
    await head.lease(VM)
    await head.bind(VM, CN2)
    assert head.inventory.ipam.guests()[VM].host == CN2
    assert await head.allocate(mac(91), "manta", host=VM) == "unknown-host"


async def test_a_new_pin_does_not_move_a_node_away_from_its_allocated_address(head):
    await head.start(site())
    (ip,) = await head.allocate(CN1, "manta", rack=100)
    await head.reload(site(node("cn1", CN1, 'ip = "192.168.222.10"')))
    assert [f"--address {ip}" in line for line in head.warnings] == [True]
    assert (await head.ask("discover", CN1, **RACK_222), head.reason) == (None, "moved-rack")


async def test_a_site_wide_address_keeps_its_node_out_of_a_rack_where_it_cannot_work(head):
    await with_hosts(head, site(network("external", "203.0.113"), network("external_rack_222", "198.51.100")))
    await head.allocate(CN1, "external")
    assert (await head.ask("discover", CN1, **RACK_222), head.reason) == (None, "moved-rack")


async def test_where_a_machine_boots_outranks_where_it_was_said_to_be(head):
    await head.start(site(network("external", "203.0.113"), network("admin", "10.64.0")))
    await head.allocate(CN1, "external", rack=100)
    await head.lease(CN1, giaddr="10.64.0.1")
    assert await head.allocate(CN1, "manta") == "unknown-network"


async def test_a_retry_never_succeeds_with_fewer_addresses(head):
    await head.start(site())
    await head.allocate(VM, "manta", 3, rack=100, key="k")
    await head.inventory.addresses.release(VM, head.inventory.leases.known(VM)[0].ip)
    assert await head.allocate(VM, "manta", 3, rack=100, key="k") == "key-reused"


async def test_an_address_with_two_tags_is_room_for_only_one(head):
    await with_hosts(head, site(manta=TAGGED))
    await head.allocate(VM, "manta", 2, tag="floating")
    await head.allocate(VM, "manta", 2, tag="vip")
    assert await head.inventory.ipam.racks_for(VM) == {"100"}
    await head.allocate(VM, "manta", tag="vip")
    assert await head.inventory.ipam.racks_for(VM) == set()
