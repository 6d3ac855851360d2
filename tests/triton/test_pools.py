"""Racks, hosts, documents and allocate, from NAPI's data."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.packets import mac
from tests.support.triton import bootfs, menu_name, script_name

VM = mac(90)


@pytest.fixture
def daemon(dc):
    for rack in (1, 2):
        dc.napi.add_network(
            f"manta_rack_{rack}", f"172.20.{rack}", 21, False, gateway=f"172.20.{rack}.1", vlan_id=102
        )
    dc.napi.add_network("sdc_overlay", "172.20.1", in_pool=False, fabric=True)
    server = dc.add_server(1)
    for number in (11, 12):
        dc.add_nic(server, number, [])
    dc.aggregate(server, [11, 12], ["manta_rack_1"])
    dc.add_nic(server, 13, [], on="manta_rack_1")
    dc.add_server(2)
    dc.add_server(3, "admin_rack_2")
    return dc.start()


def test_documents(dc, daemon):
    dc.boot(1)
    data = daemon.json("show", "cn1", "--format", "network-data")
    assert [(each["id"], each["type"]) for each in data["links"]] == [
        *((f"eth{n}", "phy") for n in range(3)),
        ("aggr0", "bond"),
        ("aggr0.102", "vlan"),
    ]
    assert [(each["link"], each["ip_address"]) for each in data["networks"]] == [
        ("eth0", "127.65.1.101"),
        ("aggr0.102", "172.20.1.113"),
    ]
    assert data["networks"][1]["routes"] == [
        {"network": "172.20.2.0", "netmask": "255.255.255.0", "gateway": "172.20.1.1"}
    ]
    assert json.loads(dc.get("openstack/latest/network_data.json", source="127.65.1.101").body) == data
    meta = daemon.json("show", "cn1", "--format", "meta-data")
    assert (meta["hostname"], meta["uuid"]) == ("cn1", dc.cnapi.servers[0]["uuid"])
    for form, name in (
        ("ipxe", script_name(mac(1))),
        ("menu-lst", menu_name(mac(1))),
        ("networking", bootfs(mac(1))),
    ):
        assert (
            daemon.run("show", "cn1", "--format", form).stdout.strip() == dc.get(name).body.decode().strip()
        )
    assert daemon.api("GET", "/v1/nodes/cn1/boot")[0] == 200


def test_racks_hosts_and_exports_write_nothing(dc, daemon):
    def hosts(nic):
        return [each["mac"] for each in daemon.json("nodes", "--can-host", nic)]

    assert [(each["rack"], each["free"]) for each in daemon.json("racks", "--network", "manta")] == [
        ("1", 2),
        ("2", 2),
    ]
    assert hosts(mac(13)) == [mac(1), mac(2)]
    assert "allow 127.65.2.0/24" in daemon.run("export", "ntp").stdout
    assert "manta_rack_2:br-manta" in daemon.run("export", "neutron").stdout
    assert "overlay" not in daemon.api("GET", "/v1/export/firewall")[1]["text"]
    assert {method for method, _, _ in dc.calls} == {"GET"}

    dc.go_down()
    assert "inventory-unavailable" in daemon.run("racks", "--network", "manta").stderr
    assert len(daemon.json("racks")) == 2
    dc.come_back()


def test_one_address_is_allocated_and_anything_more_is_refused(dc, daemon):
    def refusal(*args):
        before = json.dumps(dc.napi.nics)
        result = daemon.run(*args)
        assert (result.returncode, json.dumps(dc.napi.nics)) == (1, before)
        return result.stderr.split(": ")[1]

    allocate = ("allocate", VM, "--network", "manta")
    assert refusal(*allocate) == refusal(*allocate, "--rack", "1", "--count", "2") == "unsafe-with-napi"
    dc.napi.provision_faults = ["500-after"]
    grant = daemon.json(*allocate, "--host", mac(1), "--key", "k")
    assert (grant["rack"], grant["addresses"]) == ("1", [dc.napi.nics[VM]["ip"]])
    assert "nic_tags_provided" not in dc.napi.nics[VM]
    assert daemon.json(*allocate, "--host", mac(1), "--key", "k") == grant
    assert refusal(*allocate, "--rack", "1") == refusal("bind", VM, "--host", mac(2)) == "unsafe-with-napi"
    assert refusal(*allocate, "--rack", "2") == refusal("bind", VM, "--host", mac(3)) == "segment-mismatch"

    daemon.json("allocate", mac(91), "--network", "manta", "--rack", "1")
    assert refusal("allocate", mac(92), "--network", "manta", "--rack", "1") == "pool-exhausted"
    assert daemon.json("release", VM)["released"] == grant["addresses"]


def test_a_tenants_own_network_is_passed_over(dc, daemon):
    dc.napi.add_network("external", "10.1.1", in_pool=False, name="theirs", owner_uuids=["tenant"])
    dc.napi.add_network("external", "203.0.113", 29, in_pool=False)
    assert {each["free"] for each in daemon.json("racks", "--network", "external")} == {10}
    assert daemon.json("allocate", VM, "--network", "external", "--rack", "1")["addresses"] == [
        "203.0.113.20"
    ]
    daemon.json("allocate", mac(91), "--network", "admin", "--rack", "1")
    assert "nic_tags_provided" not in dc.napi.nics[mac(91)]


def test_documents_share_their_calls(dc, daemon):
    dc.napi.delay = 0.3
    paths = [f"booter/{mac(n).replace(':', '-')}/metadata/network-config" for n in (1, 2)]
    with ThreadPoolExecutor(10) as threads:
        assert {each.status for each in threads.map(dc.get, paths * 5)} == {200}
    assert dc.get(paths[0]).status == 200
    assert (dc.napi.count("GET", "/networks"), dc.napi.count("GET", "/nics/")) == (1, 3)
