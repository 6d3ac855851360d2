"""Sites with more racks than fit in one of NAPI's filters, pools or pages."""

import json

import pytest

from tests.support.napi import rack_prefix
from tests.support.packets import mac
from tests.support.sites import site
from tests.support.triton import bootfs


def in_rack(rack):
    return {"giaddr": f"{rack_prefix(rack)}.1", "circuit": str(rack)}


@pytest.mark.parametrize("racks, calls_for_networks, calls_for_nics", [(60, 2, 1), (1000, 3, 10)])
async def test_last_rack_is_served_after_few_calls(head, napi, racks, calls_for_networks, calls_for_nics):
    napi.add_racks(range(1, racks + 1))
    await head.start(site(napi.section))
    ack = await head.lease(mac(1), **in_rack(racks))
    assert ack.ip == f"{rack_prefix(racks)}.20"
    assert napi.count("GET", "/network") == calls_for_networks

    napi.calls.clear()
    usage = await head.inventory.addresses.usage()
    assert (len(usage), usage[f"admin_rack_{racks}"].used) == (racks, 1)
    assert (len(napi.calls), head.warnings) == (calls_for_nics, [])


async def test_tenants_fabrics_cost_no_calls(head, napi):
    napi.add_racks([1])
    for _ in range(2000):
        napi.add_network("sdc_overlay", "192.168.128", in_pool=False, fabric=True)
    await head.start(site(napi.section))
    await head.lease(mac(1), **in_rack(1))
    assert napi.count("GET", "/networks") == 1


def test_nic_on_a_fabric_does_not_have_the_networks_listed_again(dc):
    dc.napi.add_network("sdc_overlay", "192.168.128", in_pool=False, fabric=True)
    dc.add_nic(dc.add_server(1), 2, [], on="sdc_overlay")
    dc.start()
    for _ in range(3):
        assert dc.get("booter/52-54-00-00-00-01/metadata/network-config").status == 200
    assert dc.napi.count("GET", "/networks") == 1


async def test_rack_grows_into_a_further_pool(head, napi):
    napi.add_network("admin_rack_1", rack_prefix(1), last=20)
    more = napi.add_network("admin_rack_1", "10.99.1", in_pool=False, name="more", gateway="10.99.1.1")
    napi.add_to_pool(more, 2)
    await head.start(site(napi.section))
    offers = [await head.lease(mac(number), giaddr="10.255.0.1", circuit="1") for number in (1, 2)]
    assert [offer.ip for offer in offers] == ["10.65.1.20", "10.99.1.20"]


def test_pool_of_another_name_takes_no_new_node(dc):
    dc.napi.add_to_pool(dc.napi.add_network("admin_rack_3", "127.65.3", in_pool=False), 2)
    list(dc.napi.pools.values())[-1]["name"] = "admin_spare"
    dc.start()
    assert "to a pool named admin_2" in dc.refusal(1, rack=3)


def test_server_in_a_further_pool_boots_as_one_in_the_first_also_from_the_cache(dc):
    dc.napi.add_racks(range(3, 71), net=127)
    dc.add_server(1, tag="admin_rack_70")
    dc.start()
    script = dc.boot(1, rack=70)
    assert f"admin_rack_70_nic={mac(1)}" in script and "admin_nic=" not in script
    assert json.loads(dc.text(bootfs(mac(1))))["admin_tag"] == "admin_rack_70"

    dc.go_down()
    dc.restart()
    assert dc.boot(1, rack=70) == script


@pytest.mark.parametrize("subnet", ["10.65.2.128/25", "10.65.2.0/24", "10.65.0.0/16"])
async def test_network_that_overlaps_an_earlier_one_is_left_out(head, napi, subnet):
    napi.add_racks([1, 2, 3])
    napi.add_network("admin_rack_9", "10.65.2", subnet=subnet)
    await head.start(site(napi.section))
    assert list(head.inventory.site.topology.racks) == ["1", "2", "3"]
    assert "admin_rack_9) is left out: it overlaps" in head.warnings[0]
