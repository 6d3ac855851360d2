"""Addresses from NAPI."""

import asyncio
import time

import pytest
from aiohttp import web

from booter.model.refusal import Reason
from booter.napi_client import service
from booter.triton import admin_pool
from tests.support.daemon import http
from tests.support.head import RACK_100, RACK_222
from tests.support.napi import ADMIN_UUID, POOL_UUID
from tests.support.packets import UEFI, mac
from tests.support.sites import loopback_site, site


@pytest.fixture
async def triton(head, napi):
    napi.add_network("admin", "10.64.0")
    napi.add_network("admin_rack_100", "192.168.100")
    napi.add_network("admin_rack_222", "192.168.222", last=21)
    await head.start(site(napi.section))
    napi.calls.clear()
    return head


def discover(head, number, **fields):
    return head.ask("discover", mac(number), options=UEFI, **(fields or RACK_100))


async def test_new_nic_is_provisioned_from_the_pool_with_the_racks_tag(triton, napi):
    ack = await triton.lease(mac(1))
    assert (ack.ip, ack.options["router"], ack.file) == ("192.168.100.20", "192.168.100.1", "snponly.efi")
    body = {
        "mac": mac(1),
        "owner_uuid": ADMIN_UUID,
        "belongs_to_uuid": ADMIN_UUID,
        "belongs_to_type": "other",
        "nic_tag": "admin_rack_100",
        "nic_tags_provided": ["admin_rack_100"],
    }
    assert napi.calls == [("GET", "/nics/525400000001", None), ("POST", f"/networks/{POOL_UUID}/nics", body)]


async def test_tag_goes_to_napi_as_napi_spells_it(head, napi):
    napi.add_network("admin_rack_E05", "10.65.5")
    await head.start(site(napi.section))
    await head.lease(mac(1), giaddr="10.255.0.5", circuit="ADMIN_RACK_e05")
    assert napi.nics[mac(1)]["nic_tag"] == "admin_rack_E05"


async def test_own_link_gets_the_flat_admin_network_even_without_a_pool(head, napi):
    napi.add_network("admin", "10.64.0", in_pool=False)
    await head.start(site(napi.section))
    assert (await head.lease(mac(1), broadcast=True)).ip == "10.64.0.20"
    assert not any("/networks/admin" in path for _, path, _ in napi.calls), "that path can crash NAPI"


async def test_circuit_id_outranks_a_relay_on_the_flat_network(triton):
    assert (await triton.lease(mac(1), giaddr="10.64.0.1", circuit="100")).ip == "192.168.100.20"


async def test_nic_without_an_address_is_given_one_and_keeps_its_owner(triton, napi):
    napi.put_nic(
        {"mac": mac(1), "owner_uuid": ADMIN_UUID, "belongs_to_type": "server", "belongs_to_uuid": "s1"}
    )
    assert (await triton.lease(mac(1))).ip == "192.168.100.20"
    assert napi.calls[1:] == [
        ("PUT", "/nics/525400000001", {"network_uuid": POOL_UUID, "nic_tag": "admin_rack_100"})
    ]


async def test_without_a_gateway_the_router_is_the_next_hop_to_the_server(head, napi):
    routes = {"10.65.1.0/24": "10.65.2.254", "10.0.0.0/8": "10.65.2.2", "10.64.0.9": "10.65.2.3"}
    napi.add_network("admin_rack_r2", "10.65.2", routes=routes)
    await head.start(site(napi.section))
    assert (await head.lease(mac(1), giaddr="10.65.2.1")).options["router"] == "10.65.2.3"


async def test_only_a_network_boot_gets_a_new_nic(triton, napi):
    assert await triton.ask("discover", mac(1), **RACK_100) is None
    assert (triton.reason, napi.nics) == (Reason.UNKNOWN_NODE, {})
    ack = await triton.lease(mac(1))
    assert (await triton.lease(mac(1), options=())).ip == ack.ip


async def test_full_pool(triton):
    await triton.lease(mac(1), **RACK_222)
    await triton.lease(mac(2), **RACK_222)
    assert await discover(triton, 3, **RACK_222) is None
    assert triton.reason is Reason.POOL_EXHAUSTED


async def test_moved_node_is_refused_until_released(triton, napi):
    old = await triton.lease(mac(1))
    assert (await triton.ask("request", mac(1), ip=old.ip, **RACK_222)).kind == "nak"
    assert await discover(triton, 1, **RACK_222) is None
    assert triton.reason is Reason.MOVED_RACK and f"booter release {mac(1)}" in triton.event.message
    assert list(map(str, await triton.inventory.addresses.release(mac(1), None))) == [old.ip]
    assert (await triton.lease(mac(1), **RACK_222)).ip == "192.168.222.20"


async def test_a_servers_nic_is_not_deleted(triton, napi):
    await triton.lease(mac(1))
    napi.nics[mac(1)] |= {"belongs_to_type": "server", "belongs_to_uuid": "s1"}
    assert (await triton.inventory.addresses.release(mac(1), None)).reason is Reason.NOT_RELEASABLE
    assert mac(1) in napi.nics


@pytest.mark.parametrize("fault, posts", [("500-after", 1), ("hang-after", 1), ("500-before", 2)])
async def test_failed_provision_is_read_back_before_it_is_retried(triton, napi, monkeypatch, fault, posts):
    monkeypatch.setattr(service, "WRITE_TIMEOUT_SECONDS", 0.5)
    napi.provision_faults = [fault]
    assert (await triton.lease(mac(1))).ip == "192.168.100.20"
    assert [method for method, _, _ in napi.calls] == ["GET", "POST", "GET", "POST"][: 2 + posts]


async def test_nic_that_another_head_has_just_made_is_read_back(triton, napi):
    await triton.ask("discover", mac(1), **RACK_100)  # remembers that there is no such NIC
    napi.put_nic({"mac": mac(1), "ip": "192.168.100.77"})
    assert (await triton.lease(mac(1))).ip == "192.168.100.77"


OUTAGES = {
    "503": lambda: web.json_response({"code": "ServiceUnavailable"}, status=503),
    "not-json": lambda: web.Response(text="<html>"),
    "a-proxys-404": lambda: web.Response(text="no such host", status=404),
    "empty": lambda: web.json_response({}),
    "bad-address": lambda: web.json_response({"mac": mac(1), "ip": "nowhere"}),
}


@pytest.mark.parametrize("outage", [*OUTAGES, "slow", "down"])
async def test_outage_serves_known_nodes_after_a_restart_and_provisions_nobody(
    triton, napi, monkeypatch, outage
):
    monkeypatch.setattr(service, "READ_TIMEOUT_SECONDS", 1.5)
    known = await triton.lease(mac(1))
    napi.outage, napi.delay = OUTAGES.get(outage), 30 * (outage == "slow")
    if outage == "down":
        napi.stop()
    await triton.restart()
    napi.calls.clear()

    assert (await triton.lease(mac(1))).ip == known.ip
    assert await discover(triton, 2) is None
    assert triton.reason is Reason.INVENTORY_UNAVAILABLE
    assert napi.count("POST", "/") == 0


async def test_known_node_does_not_wait_for_a_hung_napi(triton, napi):
    known = await triton.lease(mac(1))
    await triton.restart()
    napi.delay, napi.nics[mac(1)]["ip"] = 5, "192.168.100.99"
    assert (await triton.lease(mac(1))).ip == known.ip, "this answer can only have come from the disk"


async def test_starts_with_napi_down_and_nothing_cached(head, napi, monkeypatch):
    monkeypatch.setattr(admin_pool, "EARLY_REFRESH_SECONDS", 0.05)
    napi.add_network("admin_rack_100", "192.168.100")
    napi.stop()
    await head.start(site(napi.section))
    assert await discover(head, 1) is None
    assert head.reason is Reason.INVENTORY_UNAVAILABLE and "cannot reach NAPI" in head.warnings[0]
    napi.start()
    await asyncio.sleep(0.1)
    await head.lease(mac(1))


async def test_new_rack_is_served_at_its_first_request(head, napi, monkeypatch):
    monkeypatch.setattr(admin_pool, "EARLY_REFRESH_SECONDS", 0.05)
    napi.add_network("admin_rack_100", "192.168.100")
    await head.start(site(napi.section))
    napi.add_network("admin_rack_222", "192.168.222")
    await asyncio.sleep(0.1)
    assert (await discover(head, 1, **RACK_222)).ip == "192.168.222.20"


async def test_node_of_a_new_rack_is_not_put_on_the_flat_network_of_its_relay(triton, napi):
    napi.add_network("admin_rack_300", "192.168.30")
    assert (await discover(triton, 1, giaddr="10.64.0.1", circuit="300")).ip == "192.168.30.20"
    assert (await discover(triton, 2, giaddr="10.64.0.1", circuit="vlan7")).ip == "10.64.0.20"


async def test_cache_forgets_a_nic_whose_address_napi_gave_to_another(triton, napi):
    first = await triton.lease(mac(1), **RACK_222)
    await triton.lease(mac(2), **RACK_222)
    del napi.nics[mac(1)]
    assert (await triton.lease(mac(3), **RACK_222)).ip == first.ip
    napi.outage = OUTAGES["503"]
    for _ in ("from memory", "from disk"):
        assert await discover(triton, 1, **RACK_222) is None
        await triton.restart()


async def test_unknown_racks_refresh_at_a_bounded_rate(triton, napi):
    started = time.monotonic()
    for number in range(100):
        assert await discover(triton, number + 1, giaddr="10.255.0.1", circuit=f"x{number}") is None
        assert triton.reason is Reason.UNKNOWN_RACK
    allowed = 1 + (time.monotonic() - started) / admin_pool.EARLY_REFRESH_SECONDS
    assert napi.count("GET", "/network_pools") <= allowed and napi.count("POST", "/") == 0


async def test_two_admin_pools_leave_the_old_networks_in_force(triton, napi):
    napi.pools["second"] = {"uuid": "second", "name": "admin", "networks": []}
    await triton.restart()
    assert "2 pools named admin" in triton.warnings[0]
    await triton.lease(mac(1))


async def test_usage_reads_past_the_first_page(triton, napi):
    for rack in range(5):
        napi.add_network(f"admin_rack_p{rack}", f"10.70.{rack}")
        for slot in range(20, 250):
            key = list(napi.networks)[-1]
            napi.put_nic({"mac": mac(rack << 8 | slot), "ip": f"10.70.{rack}.{slot}", "network_uuid": key})
    await triton.restart()
    usage = await triton.inventory.addresses.usage()
    assert [(usage[f"admin_rack_p{n}"].used, usage[f"admin_rack_p{n}"].free) for n in range(5)] == [
        (230, 1)
    ] * 5


async def test_password_in_the_url_stays_out_of_messages(head, napi):
    napi.outage = OUTAGES["503"]
    await head.start(site(napi.section.replace("http://", "http://admin:hunter2@")))
    assert "503" in head.warnings[0] and "hunter2" not in head.warnings[0]


def test_one_boot_costs_one_look_up_and_the_next_boot_asks_again(start_daemon, relay_for, napi):
    napi.add_network("admin_rack_100", "127.65.100")
    napi.put_nic({"mac": mac(1), "ip": "127.65.100.50"})
    daemon = start_daemon(loopback_site(napi.section))
    relay = relay_for(daemon, 100)
    for boots in (1, 2):
        relay.lease(mac(1))
        relay.lease(mac(1))
        script = http(daemon.http, "GET", "/booter/52-54-00-00-00-01/boot.ipxe", source="127.65.100.50")
        assert b"rack=100 ip=127.65.100.50" in script.body
        assert napi.count("GET", "/nics") == boots


def test_200_new_nodes_at_once_with_retransmits(start_daemon, relay_for, napi):
    racks = {100: range(1, 101), 222: range(101, 201)}
    for rack in racks:
        napi.add_network(f"admin_rack_{rack}", f"127.65.{rack}")
    napi.provision_delay = 0.05
    daemon = start_daemon(loopback_site(napi.section))
    relays = {rack: relay_for(daemon, rack) for rack in racks}

    for _ in range(3):
        for rack, numbers in racks.items():
            for number in numbers:
                relays[rack].send("discover", mac(number))
    offers = {}
    for rack, relay in relays.items():
        while any(mac(number) not in offers for number in racks[rack]):
            offer = relay.receive(30)
            assert offers.setdefault(offer.mac, offer.ip) == offer.ip
    for rack, numbers in racks.items():
        relay = relay_for(daemon, rack)
        for number in numbers:
            ack = relay.ask("request", mac(number), ip=offers[mac(number)], server=daemon.address)
            assert ack.kind == "ack" and ack.ip.startswith(f"127.65.{rack}.")

    assert offers == {key: nic["ip"] for key, nic in napi.nics.items()} and len(set(offers.values())) == 200
    assert napi.count("POST", "/") == 200
    assert napi.count("GET", "/network_pools", "/networks") <= 12
    assert 1 < max(napi.most_in_flight.values()) <= 4
    assert len(daemon.json("nodes")) == 200
    assert [(rack["rack"], rack["free"]) for rack in daemon.json("racks")] == [("100", 131), ("222", 131)]


async def test_known_node_is_served_past_a_full_queue_of_new_ones(head, napi, monkeypatch, cleanup):
    monkeypatch.setattr("booter.dhcp.server.MAX_WAITING_REQUESTS", 5)
    napi.add_network("admin_rack_100", "127.65.100")
    await head.start(loopback_site(napi.section))
    known = await discover(head, 1, giaddr="127.65.100.1")
    napi.delay = 30
    server, journal, relay = head.listen(cleanup)

    for number in range(10, 0, -1):
        relay.send("discover", mac(number))
    assert (await asyncio.to_thread(relay.receive)).ip == known.ip
    assert journal.refusals == {"overloaded": 5}
    await server.close()
