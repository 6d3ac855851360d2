"""A server that turns up in another rack."""

import pytest
from aiohttp import web

from tests.support.napi import POOL_UUID
from tests.support.packets import mac

READDRESS = {"leases": {"on_move": "readdress"}}


def test_readdress_keeps_the_nic_with_its_server_and_takes_no_one_elses_address(dc):
    server = dc.add_server(1)
    dc.napi.nics[mac(1)]["nic_tags_provided"].append("external")
    dc.start(booter=READDRESS)
    dc.boot(1)
    newcomer = dc.relay(2).lease(mac(2))

    script = dc.boot(1, rack=2)

    assert "hostname=cn1," in script and f"admin_rack_2_nic={mac(1)}" in script and "rack_1" not in script
    nic = dc.napi.nics[mac(1)]
    assert (nic["belongs_to_uuid"], nic["nic_tags_provided"]) == (server, ["admin_rack_2", "external"])
    assert (newcomer.ip, nic["ip"], nic["gateway"]) == ("127.65.2.20", "127.65.2.21", "127.65.2.1")
    assert dc.napi.nics.keys() == {mac(1), mac(2)}


@pytest.mark.parametrize("trouble", ["pool-exhausted", "inventory-unavailable"])
def test_move_that_fails_leaves_the_nic_as_it_was(dc, trouble):
    dc.napi.add_network("admin_rack_3", "127.65.3", last=20)
    dc.add_server(1)
    dc.start(booter=READDRESS)
    if trouble == "pool-exhausted":
        dc.boot(2, rack=3)
    else:
        dc.napi.faults = {f"/networks/{POOL_UUID}": lambda: web.Response(status=500)}
    before = dict(dc.napi.nics[mac(1)])
    assert f"reason={trouble}" in dc.refusal(1, rack=3)
    assert dc.napi.nics[mac(1)] == before and "hostname=cn1," in dc.boot(1)


def test_move_says_what_to_change_first_when_an_aggregation_has_the_old_tag(dc):
    server = dc.add_server(1)
    dc.aggregate(server, [1], ["admin_rack_1"])
    dc.start()
    refused = dc.run("move", mac(1), "2")
    assert refused.returncode == 1 and dc.napi.nics[mac(1)]["ip"] == "127.65.1.101"
    assert f"/aggregations/{server}-aggr0" in refused.stderr and '["admin_rack_2"]' in refused.stderr

    dc.aggregate(server, [1], ["admin_rack_2"])
    assert dc.daemon.json("move", mac(1), "2") == {
        "mac": mac(1),
        "ip": "127.65.2.20",
        "nic_tag": "admin_rack_2",
    }


def test_move_by_hostname_to_the_flat_network_and_again(dc):
    dc.add_server(1)
    dc.start()
    dc.boot(1)
    assert [dc.daemon.json("move", name, "admin")["ip"] for name in ("CN1", mac(1))] == ["127.64.0.20"] * 2


def test_move_refuses_a_stranger_an_unknown_rack_and_a_zones_nic(dc):
    dc.add_server(1)
    dc.napi.nics[mac(1)]["belongs_to_type"] = "zone"
    dc.start(booter=READDRESS)
    for node, rack, reason in ((2, "2", "unknown-node"), (1, "9", "unknown-rack"), (1, "2", "moved-rack")):
        result = dc.run("move", mac(node), rack)
        assert result.returncode == 1 and reason in result.stderr
    assert "reason=moved-rack" in dc.refusal(1, rack=2)
    assert {method for method, _, _ in dc.calls} == {"GET"}
