"""booter.netconfig, its command and its Bash file."""

import asyncio
import doctest
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from booter import netconfig
from tests.support.daemon import run_booter
from tests.support.packets import mac
from tests.support.sites import MANTA_V6, site, two_racks, write_site
from tests.support.vmapi import Vmapi

SERVER, ZONE = "5e000000-0000-4000-8000-000000000001", "7e000000-0000-4000-8000-000000000002"
SYSINFO = {
    "UUID": SERVER,
    "Datacenter Name": "dc1",
    "Admin NIC Tag": "admin_rack_e05",
    "Admin IP": "dhcp",
    "Network Interfaces": {
        "igb0": {"MAC Address": mac(1), "ip4addr": "", "NIC Names": []},
        "igb1": {"MAC Address": mac(2), "ip4addr": "10.5.0.7", "NIC Names": ["external", "admin_rack_e05"]},
        "aggr0": {
            "MAC Address": mac(3),
            "ip4addr": "",
            "NIC Names": ["manta_rack_e05", "sdc_underlay_rack_1"],
        },
    },
    "Virtual Network Interfaces": {
        "manta_rack_e050": {"MAC Address": mac(4), "ip4addr": "172.20.5.7", "Host Interface": "aggr0"},
        "sdc_underlay_rack_10": {"MAC Address": mac(5), "ip4addr": "10.66.0.7", "Host Interface": "aggr0"},
        "external0": {"MAC Address": mac(6), "ip4addr": "203.0.113.9", "Host Interface": "igb0"},
    },
}
VM = {
    "uuid": ZONE,
    "server_uuid": SERVER,
    "nics": [
        {"interface": "net0", "nic_tag": "external", "mac": mac(10), "ip": "203.0.113.7"},
        {"interface": "net1", "nic_tag": "MANTA_RACK_e-05", "mac": mac(11), "ip": "172.20.5.8"}
        | {"ips": ["172.20.5.8/24", "2001:db8::8/64"]},
        {
            "interface": "net2",
            "nic_tag": "manta",
            "mac": mac(12),
            "ip": "172.30.0.8",
            "ips": [],
            "primary": True,
        },
        {"interface": "net3", "nic_tag": "sdc_overlay/12", "mac": mac(13), "ip": "192.168.1.8"},
    ],
}


@pytest.fixture
def triton_site(tmp_path, napi, cnapi, cleanup):
    vmapi = Vmapi()
    cleanup.callback(vmapi.close)
    vmapi.vms[ZONE] = VM
    napi.add_network("admin_rack_1", "10.65.1")
    napi.add_network("manta_rack_1", "172.20.1", in_pool=False, name="objects")
    napi.pools[SERVER] = {"uuid": SERVER, "name": "public", "nic_tags_present": ["other", "external_rack_2"]}
    napi.put_nic({"mac": mac(1), "nic_tag": "manta_rack_1"})
    cnapi.servers.append({"uuid": SERVER, "hostname": "cn1", "sysinfo": SYSINFO})
    urls = f'[cnapi]\nurl = "{cnapi.url}"\n[vmapi]\nurl = "{vmapi.url}"'
    return write_site(tmp_path, site(napi.section, urls, platform=""))


@pytest.mark.parametrize(
    "thing, purpose",
    [
        ("admin", "admin"),
        ("ADMIN_RACK_e-05", "admin"),
        ("Manta_rack_a_rack_b", "manta"),
        *((tag, None) for tag in ("admin_rack_", "admin2", "admin_foo", "sdc_admin", "admin_rack_é", "")),
        ({"nic_tag": "external_rack_1", "name": "public"}, "external"),
        ({"nic_tag": "admin\n"}, None),
        ({"nic_tag": "other", "name": "manta"}, "manta"),
        ({"nic_tag": "other", "name": "Manta"}, None),
        ({"name": "manta_rack_1"}, None),
        ({"nic_tags_present": ["other", "manta_rack_1"]}, "manta"),
        ({"mac": mac(1)}, None),
    ],
)
def test_purpose(thing, purpose):
    assert netconfig.purpose_of(thing) == purpose


def test_any_purpose_can_be_asked_for_and_is_no_pattern():
    assert netconfig.is_tagged({"nic_tag": "internal_rack_1"}, "internal")
    assert not netconfig.is_tagged("admin", "a.*")


def test_a_compute_node():
    assert (netconfig.node_ip(SYSINFO), netconfig.node_mac(SYSINFO)) == ("10.5.0.7", mac(2))
    assert (netconfig.node_ip(SYSINFO, "manta"), netconfig.node_mac(SYSINFO, "manta")) == (
        "172.20.5.7",
        mac(4),
    )
    assert netconfig.node_ip(SYSINFO | {"Admin IP": "10.9.9.9"}) == "10.9.9.9"
    nics = {mac(2).upper(): "admin", "aggr0": "manta", "172.20.5.7": "manta", mac(1): None, "external0": None}
    assert {nic: netconfig.node_nic_purpose(SYSINFO, nic) for nic in nics} == nics
    mock = SYSINFO | {"CN Agent IP": "10.1.1.1"}
    assert [netconfig.agent_ip(mock | {"System Type": each}) for each in ("Virtual", "SunOS")] == [
        "10.1.1.1",
        "10.5.0.7",
    ]


def test_a_vm():
    assert (netconfig.vm_ip(VM, "manta"), netconfig.vm_mac(VM["nics"], "manta")) == ("172.20.5.8", mac(11))
    assert [netconfig.vm_nic_purpose(VM, nic) for nic in ("net0", mac(12), "net3")] == [
        "external",
        "manta",
        None,
    ]


@pytest.mark.parametrize(
    "ask, error, words",
    [
        (lambda: netconfig.node_ip(SYSINFO, "external"), netconfig.NotOnNetwork, "gives no IP address"),
        (
            lambda: netconfig.node_ip(SYSINFO | {"Admin NIC Tag": None}),
            netconfig.NotOnNetwork,
            "Tag is admin,",
        ),
        (lambda: netconfig.vm_ip(VM), LookupError, "no NIC on admin; its nic tags are: external, MANTA"),
        (lambda: netconfig.vm_ip([{"nic_tag": "admin", "ip": "dhcp"}]), LookupError, "gives no IP"),
        (lambda: netconfig.vm_nic_purpose(VM, "net9"), LookupError, "its NICs are: net0"),
        (lambda: netconfig.vm_ip(SYSINFO), netconfig.BadDocument, "not a VM's metadata"),
        (lambda: netconfig.vm_ip({"\ud800": 1, "nics": []}), netconfig.BadDocument, "not a VM's"),
        (lambda: netconfig.node_ip(VM), netconfig.BadDocument, "not sysinfo"),
        (lambda: netconfig.node_ip({"Network Interfaces": 3}), ValueError, "Network Interfaces"),
        (lambda: netconfig.node_ip("../ping"), netconfig.BadDocument, "not the UUID"),
        (lambda: netconfig.node_ip(SERVER), netconfig.LookupFailed, "set cnapi.url"),
    ],
)
def test_errors(ask, error, words):
    with pytest.raises(error, match=words):
        ask()


def test_auto_metadata():
    assert netconfig.node_auto_metadata(SYSINFO) == {
        "ZONENAME": "global",
        "SERVER_UUID": SERVER,
        "DATACENTER_NAME": "dc1",
        "ADMIN_IP": "10.5.0.7",
        "ADMIN_IPS": ["10.5.0.7"],
        "MANTA_IP": "172.20.5.7",
        "MANTA_IPS": ["172.20.5.7"],
        "SDC_UNDERLAY_RACK_1_IP": "10.66.0.7",
        "SDC_UNDERLAY_RACK_1_IPS": ["10.66.0.7"],
    }
    assert netconfig.vm_auto_metadata(VM) == {
        "ZONENAME": ZONE,
        "INSTANCE_UUID": ZONE,
        "SERVER_UUID": SERVER,
        "PRIMARY_IP": "203.0.113.7",
        "MANTA_IP": "172.30.0.8",
        "MANTA_IPS": ["172.20.5.8", "2001:db8::8", "172.30.0.8"],
    }


async def test_by_uuid_and_name_even_from_a_running_loop(triton_site, napi):
    services = netconfig.Services.from_site_file(triton_site)
    assert netconfig.node_ip(SERVER.upper(), "manta", services) == "172.20.5.7"
    assert await asyncio.to_thread(netconfig.vm_mac, ZONE.upper(), "external", services) == mac(10)
    things = {list(napi.networks)[1]: "manta", SERVER: "external", "objects": "manta", "public": "external"}
    things |= {mac(1): "manta", "unheard-of": None}
    assert {thing: netconfig.purpose_of(thing, services) for thing in things} == things
    with pytest.raises(netconfig.LookupFailed, match="VMAPI does not know"):
        netconfig.vm_ip(SERVER, services=services)
    napi.add_network("external", "203.0.113", in_pool=False, name="objects")
    with pytest.raises(netconfig.LookupFailed, match="give a UUID"):
        netconfig.purpose_of("objects", services)


@pytest.mark.parametrize(
    "name, purpose",
    [("x" * 65, None), ("objects,other", None), ("objects, east (old)", "external"), ("a tenant's", None)],
)
def test_a_name_that_napi_cannot_filter_by_is_matched_exactly(triton_site, napi, name, purpose):
    napi.add_network("external", "203.0.113", in_pool=False, name="objects, east (old)")
    napi.add_network("manta", "192.168.0", in_pool=False, name="a tenant's", fabric=True)
    assert netconfig.purpose_of(name, netconfig.Services.from_site_file(triton_site)) == purpose


def test_the_module_is_documented_and_loads_no_http_client():
    assert doctest.testmod(netconfig) == (0, 3)
    assert all(getattr(netconfig, name).__doc__ for name in netconfig.__all__)
    code = "import sys, booter.netconfig as n; n.purpose_of('admin'); print('aiohttp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"


def test_the_command_prints_bare_values_without_a_site_file(tmp_path):
    (tmp_path / "sysinfo").write_text(json.dumps(SYSINFO), "utf-8-sig")
    (tmp_path / "cut").write_text(json.dumps(SYSINFO)[:50])
    for args, status, output in [
        ("purpose MANTA_rack_7", 0, "manta"),
        ("purpose storage", 1, "none of the reserved networks"),
        ("ip admin --sysinfo sysinfo", 0, "10.5.0.7"),
        ("mac manta --vm -", 0, mac(11)),
        ("nic net0 --vm -", 0, "external"),
        ("auto manta_ips --vm -", 0, "172.20.5.8 2001:db8::8 172.30.0.8"),
        ("auto ADMIN_IP --vm -", 1, "the keys are: ZONENAME"),
        ("ip admin --vm -", 1, "no NIC on admin"),
        ("ip admin --sysinfo cut", 2, "cut: not valid JSON"),
        ("ip admin --sysinfo none", 2, "No such file"),
        ("ip admin", 2, "give one of"),
        (f"ip admin --node {SERVER}", 2, "cannot read the site file"),
    ]:
        result = run_booter("-c", "none", "netconfig", *args.split(), cwd=tmp_path, input=json.dumps(VM))
        assert result.returncode == status, (args, result.stderr)
        assert (result.stdout == "" and output in result.stderr) if status else result.stdout == f"{output}\n"


def test_the_command_looks_up_uuids_and_names(triton_site, tmp_path):
    def value(file, *args):
        return run_booter("-c", file, "netconfig", *args).stdout

    assert value(triton_site, "ip", "manta", "--node", SERVER) == "172.20.5.7\n"
    assert value(triton_site, "mac", "external", "--vm-uuid", ZONE) == f"{mac(10)}\n"
    assert value(triton_site, "purpose", SERVER) == "external\n"
    assert value(write_site(tmp_path, two_racks(MANTA_V6)), "purpose", "manta_v6_100") == "manta\n"


def test_the_bash_file():
    script = """
    set -eu
    source <(booter netconfig bash)
    sysinfo() { echo "$SYSINFO"; }
    mdata-get() { echo "$NICS"; }
    zonename() { echo global; }
    get_admin_ip; get_admin_mac; netconfig_auto MANTA_IP
    zonename() { echo other; }
    netconfig_ip manta; netconfig_nic net0; netconfig_mac manta --sysinfo <(sysinfo)
    netconfig_is manta manta_rack_1 && ! netconfig_is manta admin && ! get_admin_ip && echo done
    """
    env = {"SYSINFO": json.dumps(SYSINFO), "NICS": json.dumps(VM["nics"])}
    env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    printed = subprocess.check_output(["bash", "-c", script], env=env, text=True)
    assert printed.split() == ["10.5.0.7", mac(2), "172.20.5.7", "172.20.5.8", "external", mac(4), "done"]
