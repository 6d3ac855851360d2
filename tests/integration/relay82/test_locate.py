"""From option 82 and the link to a rack."""

import socket

import pytest

from booter.model.refusal import Reason
from tests.support.head import RACK_100
from tests.support.packets import UEFI, mac, option82
from tests.support.sites import network, ranges, two_racks

LOOPBACK = "10.255.0.7"  # in no network
SECTIONS = (
    network("admin", "10.64.0"),
    network("admin_rack_E05", "192.168.5"),
    network("manta_rack_100", "172.20.100"),
    network("bmc_rack_100", "172.21.100", "dhcp = true"),
    network("manta_rack_7", "172.20.7"),
    '[racks.222]\nswitches = ["tor-222a"]\nrelays = ["10.255.0.222", "10.64.0.222"]',
)


def site(policy="refuse"):
    return two_racks(*SECTIONS, f'[relay]\non_conflict = "{policy}"')


@pytest.mark.parametrize(
    "giaddr, info, outcome",
    [
        (LOOPBACK, option82("100"), "192.168.100"),
        (LOOPBACK, option82(b"100\0\0"), "192.168.100"),
        (LOOPBACK, option82("Admin_Rack_100"), "192.168.100"),
        (LOOPBACK, option82("e05"), "192.168.5"),
        (LOOPBACK, option82("swp5", "100"), "192.168.100"),
        (LOOPBACK, option82("100", "222"), "192.168.100"),
        (LOOPBACK, option82("swp5", "TOR-222a"), "192.168.222"),
        (LOOPBACK, option82("tor-222a:ge-0/0/5:100"), "192.168.222"),
        (LOOPBACK, option82("vlan9", link="192.168.100.0"), "192.168.100"),
        ("10.255.0.222", None, "192.168.222"),
        ("10.64.0.222", None, "192.168.222"),
        ("10.255.0.222", option82(link="172.21.100.1"), "172.21.100"),
        ("192.168.100.1", None, "192.168.100"),
        ("192.168.100.1", option82("vlan100"), "192.168.100"),
        ("192.168.100.1", option82(b"\x00\x04\x00\x64\x01\x05"), "192.168.100"),
        ("192.168.100.1", option82("100"), "192.168.100"),
        ("10.64.0.1", None, "10.64.0"),
        ("172.21.100.1", option82("100"), "172.21.100"),
        ("172.20.100.1", option82("100"), Reason.WRONG_SUBNET),
        ("192.168.222.1", option82("100"), Reason.RACK_CONFLICT),
        ("10.64.0.1", option82("100"), Reason.RACK_CONFLICT),
        (LOOPBACK, option82("999"), Reason.UNKNOWN_RACK),
        (LOOPBACK, option82("7"), Reason.UNKNOWN_RACK),
        (LOOPBACK, option82("manta_rack_100"), Reason.UNKNOWN_RACK),
        (LOOPBACK, option82(""), Reason.UNKNOWN_RACK),
        (LOOPBACK, None, Reason.UNKNOWN_RACK),
    ],
)
async def test_evidence(head, giaddr, info, outcome):
    await head.start(site())
    offer = await head.ask("discover", mac(1), giaddr=giaddr, info=info)
    assert (offer.ip.rpartition(".")[0] if offer else head.reason) == outcome


async def test_link_selection_outranks_subnet_selection_which_outranks_giaddr(head):
    await head.start(site())
    fields = {"giaddr": "192.168.5.1", "options": [(118, socket.inet_aton("192.168.222.0"))]}
    assert (await head.ask("discover", mac(1), info=option82("x"), **fields)).ip.startswith("192.168.222.")
    offer = await head.ask("discover", mac(1), info=option82(link="192.168.100.1"), **fields)
    assert offer.ip.startswith("192.168.100.") and offer.to == ("192.168.5.1", 67)


@pytest.mark.parametrize("policy, prefix", [("circuit-id", "192.168.100."), ("link", "192.168.222.")])
async def test_conflict_policy(head, policy, prefix):
    await head.start(site(policy))
    assert (await head.lease(mac(1), giaddr="192.168.222.1", circuit="100")).ip.startswith(prefix)


async def test_conflict_serves_a_known_node_that_fits_the_link_and_naks_nobody(head):
    await head.start(site())
    known = await head.lease(mac(1))
    miswired = RACK_100 | {"circuit": "222"}
    assert (await head.lease(mac(1), **miswired)).ip == known.ip
    assert "rack-conflict" in head.event.message and head.event.level.name == "WARNING"
    assert await head.ask("request", mac(2), ip="192.168.222.9", **miswired) is None
    assert head.reason is Reason.RACK_CONFLICT


@pytest.mark.parametrize("policy, prefix", [("refuse", "10.64.0."), ("circuit-id", "192.168.100.")])
async def test_option_82_that_no_relay_forwarded(head, policy, prefix):
    await head.start(site(policy))
    offer = await head.ask("discover", mac(1), circuit="100", broadcast=True)
    assert offer.ip.startswith(prefix)
    assert (offer.relay_info, offer.to) == (option82("100"), ("255.255.255.255", 68))


async def test_a_rack_spills_into_its_second_admin_network(head):
    more = network("more", "192.168.101", 'nic_tag = "admin_rack_100"')
    await head.start(two_racks(more, rack_100=ranges("192.168.100", 10, 10)))
    assert (await head.lease(mac(1))).ip == "192.168.100.10"
    second = await head.lease(mac(2))
    assert second.ip.startswith("192.168.101.") and second.options["router"] == "192.168.101.1"


async def test_another_purpose_does_not_spill_since_it_may_be_another_vlan(head):
    bmc = 'nic_tag = "bmc_rack_100"\ndhcp = true\n'
    await head.start(
        two_racks(network("a", "10.1.1", bmc + ranges("10.1.1", 5, 5)), network("b", "10.1.2", bmc))
    )
    await head.lease(mac(1), giaddr="10.1.1.1")
    assert await head.ask("discover", mac(2), giaddr="10.1.1.1") is None


async def test_outside_an_admin_network_even_firmware_gets_only_a_lease(head):
    await head.start(site())
    admin = await head.lease(mac(1))
    bmc = await head.lease(mac(1), options=UEFI, giaddr="172.21.100.1")
    assert (bmc.file, bmc.header.siaddr) == ("", "0.0.0.0")
    assert await head.held() == {mac(1): {admin.ip, bmc.ip}}


async def test_unknown_rack_names_its_evidence(head):
    await head.start(site())
    await head.ask("discover", mac(1), giaddr=LOOPBACK, info=option82("r12", b"\x02\xaa"))
    assert all(part in head.event.message for part in ("'r12'", "hex:02aa", LOOPBACK, "relays"))


async def test_untrusted_relay(head):
    await head.start(two_racks('[relay]\ntrusted = ["10.64.0.0/24"]'))
    ack = await head.lease(mac(1))
    assert await head.ask("discover", mac(1), source=("10.65.0.1", 67), **RACK_100) is None
    assert head.reason is Reason.UNTRUSTED_RELAY
    selection = [(118, socket.inet_aton("192.168.222.0"))]
    assert await head.ask("discover", mac(2), source=("10.65.0.1", 68), options=selection) is None
    assert (await head.ask("request", mac(1), source=(ack.ip, 68), ciaddr=ack.ip)).kind == "ack"
