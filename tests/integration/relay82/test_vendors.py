"""Each vendor's option 82, and the topologies that relays come in. The packets are built by hand."""

import asyncio
import json
import socket

import pytest

from booter.model.refusal import Reason
from tests.support.needs import reference
from tests.support.packets import UEFI, mac, option82
from tests.support.sites import SERVER, network, ranges, site, two_racks

LOOPBACK = "10.255.0.7"  # in no network
SWITCH_MAC = bytes.fromhex("02c0ffee0064")
GATEWAY, PEER = "192.168.100.1", "192.168.100.2"


def sub(code, value=b""):
    value = socket.inet_aton(value) if isinstance(value, str) else value
    return bytes([code, len(value)]) + value


def cisco(text):
    return sub(1, text)


async def test_every_reference_layout_leases_in_its_rack_from_the_network_alone(head):
    examples = json.loads(reference("field/relay-formats.json").read_text())
    relayed = [each for each in examples if each["other"]["giaddr"] != "0.0.0.0"]
    await head.start(site('[networks.admin_rack_r12]\nsubnet = "10.12.0.0/24"'))
    assert len(relayed) >= 24
    for number, example in enumerate(relayed, 1):
        fields = {"giaddr": example["other"]["giaddr"], "info": bytes.fromhex(example["option82_hex"])}
        offer = await head.ask("discover", mac(number), options=UEFI, **fields)
        assert offer, (example, head.event)
        server = offer.options["server_id"]
        ack = await head.ask("request", mac(number), ip=offer.ip, server=server, options=UEFI, **fields)
        assert (ack.kind, head.event.rack) == ("ack", "r12") and ack.ip.startswith("10.12.0."), example
        assert offer.relay_info == ack.relay_info == fields["info"], example


@pytest.mark.parametrize(
    "switch, info",
    [
        ("", option82(cisco(b"100"))),
        ("", option82(cisco(b"100\0"))),
        ("", option82(cisco(b"admin_rack_100") + b"\0\0")),
        ("", option82(b"\0\4\0\x64\1\5", cisco(b"100"))),
        ("", option82(SWITCH_MAC, "100")),  # MikroTik
        ("leaf-a", option82(b"\0\4\0\x64\1\5", cisco(b"LEAF-A"))),
        ("leaf-a", option82("leaf-a:xe-0/0/7:30")),  # Junos
        ("leaf-a", option82("leaf-a:etp7:Vlan30", "02:00:00:00:00:01")),  # SONiC
        ("leaf-a", option82("10GE1/0/7:30.0 leaf-a/0/0/0/0/0", bytes(6))),  # Huawei
        ("02:c0:ff:ee:00:64", option82(b"\0\4\0\x64\1\5", b"\0\6" + SWITCH_MAC)),  # IOS
        ("02C0.FFEE.0064", option82(b"\x1a\0\x08\0", SWITCH_MAC)),  # NX-OS
        ("02c0-ffee-0064", option82("vlan30", "02:C0:FF:EE:00:64")),  # Cumulus
        ("02 c0 ff ee 00 64", option82(SWITCH_MAC, b"RT\0\0\0\1")),  # MikroTik
        ("00:06:f6:00:00:64", option82("x", bytes.fromhex("0006f6000064"))),  # starts like Cisco's wrapper
        ("", option82("x", extra=sub(150, "192.168.100.0"))),
        ("", option82("x", link="192.168.100.0", extra=sub(150, "192.168.222.0"))),
    ],
)
async def test_a_relay_on_a_loopback_tells_its_rack(head, switch, info):
    await head.start(two_racks(f'[racks.100]\nswitches = ["{switch or "other"}"]'))
    ack = await head.lease(mac(1), giaddr=LOOPBACK, info=info)
    assert (head.event.rack, ack.relay_info) == ("100", info)


@pytest.mark.parametrize("circuit", [b"\1\x09100", b"\1\2100", b"\2\3100", b"\1", b"\1\0", b"\x1b100"])
async def test_what_only_resembles_a_wrapper_names_no_rack(head, circuit):
    await head.start(two_racks())
    assert await head.ask("discover", mac(1), giaddr=LOOPBACK, info=option82(circuit)) is None
    assert head.reason is Reason.UNKNOWN_RACK


RULES = r"""
[[rules]]
circuit_id = 'r(?P<rack>\d+)-.*'
[[rules]]
circuit_id = 'Vlan30'
remote_id = 'spine-\d'
rack = 222
[[rules]]
circuit_id_hex = '0004001E....'
rack = "admin_rack_100"
[[rules]]
remote_id = '100|r7-b'
rack = "222"
"""


@pytest.mark.parametrize(
    "info, rack",
    [
        (option82("r100-swp5"), "100"),
        (option82(cisco(b"R222-Gi1/0/5\0")), "222"),
        (option82("xr100-swp5"), None),
        (option82("Vlan30", "spine-1"), "222"),
        (option82("Vlan30", "spine-12"), None),
        (option82("Vlan30"), None),
        (option82(b"\0\4\0\x1e\1\5"), "100"),
        (option82("100", "100"), "222"),
        (option82("r100-a", "100"), "100"),
        (option82("r7-a", "r7-b"), "222"),
    ],
)
async def test_the_first_rule_that_gives_a_rack_wins(head, info, rack):
    await head.start(two_racks(RULES))
    offer = await head.ask("discover", mac(1), giaddr=LOOPBACK, info=info)
    assert (offer and offer.ip.split(".")[2]) == rack


async def test_refusals_name_the_rule(head):
    await head.start(two_racks(RULES))
    await head.ask("discover", mac(1), giaddr=LOOPBACK, circuit="r7-a")
    assert "rules[0] gives '7', which is no rack" in head.event.message
    await head.ask("discover", mac(1), giaddr=GATEWAY, circuit="r222-a")
    assert head.reason is Reason.RACK_CONFLICT and "rules[0] names rack 222" in head.event.message


async def test_an_expression_that_would_backtrack_for_ever_is_answered(head):
    await head.start(two_racks("[[rules]]\ncircuit_id = '(a+)+(a*)*b'\nrack = 222"))
    assert (await head.lease(mac(1), giaddr=GATEWAY, circuit="a" * 250)).ip.startswith("192.168.100.")


@pytest.mark.parametrize("code", [11, 152])
async def test_server_id_override(head, code):
    await head.start(two_racks())
    fields = {"giaddr": LOOPBACK, "info": option82(link=GATEWAY, extra=sub(code, PEER) + sub(10, b"\x80"))}
    offer = await head.ask("discover", mac(1), options=UEFI, **fields)
    assert (offer.options["server_id"], offer.header.siaddr, offer.to) == (PEER, SERVER, (LOOPBACK, 67))
    await head.restart()
    ack = await head.ask("request", mac(1), ip=offer.ip, server=PEER, **fields)
    renewed = await head.ask("request", mac(1), ciaddr=ack.ip, **fields)
    assert (renewed.options["server_id"], head.event.details["asked"]) == (PEER, "renew")
    assert (await head.select(mac(1), "192.168.100.77", **fields)).options["server_id"] == PEER
    assert await head.ask("request", mac(1), ip=ack.ip, server="10.64.0.10", **fields) is None


async def test_an_override_that_no_relay_forwarded_is_only_echoed(head):
    await head.start(two_racks(network("admin", "10.64.0")))
    offer = await head.ask("discover", mac(1), info=sub(11, PEER), broadcast=True)
    assert (offer.options["server_id"], offer.relay_info) == (SERVER, sub(11, PEER))


async def test_the_request_may_come_through_the_other_switch_of_a_pair(head):
    await head.start(two_racks())
    first, second = (
        {"giaddr": giaddr, "info": option82(link=own, extra=sub(11, own))}
        for giaddr, own in ((LOOPBACK, GATEWAY), ("10.255.0.8", PEER))
    )
    offer = await head.ask("discover", mac(1), **first)
    assert await head.ask("request", mac(2), ip=offer.ip, server=GATEWAY, **second) is None
    ack = await head.ask("request", mac(1), ip=offer.ip, server=GATEWAY, **second)
    assert (ack.kind, ack.options["server_id"], ack.relay_info) == ("ack", GATEWAY, second["info"])


async def test_both_switches_of_a_pair_relay_every_request(head):
    await head.start(two_racks())
    pair = [{"giaddr": giaddr, "info": option82("swp5", giaddr)} for giaddr in (GATEWAY, PEER)]
    offers = await asyncio.gather(*(head.ask("discover", mac(1), **each) for each in pair))
    acks = await asyncio.gather(*(head.select(mac(1), offers[0].ip, **each) for each in pair))
    for reply, relay in zip(offers + acks, pair * 2, strict=True):
        assert (reply.ip, reply.to[0], reply.relay_info) == (offers[0].ip, relay["giaddr"], relay["info"])
    assert await head.held() == {mac(1): {offers[0].ip}}


@pytest.mark.parametrize("info", [option82(link=PEER), option82(link="192.168.100.0", extra=sub(11, PEER))])
async def test_the_relays_address_on_the_link_is_not_given_to_a_node(head, info):
    await head.start(two_racks(rack_100=ranges("192.168.100", 2, 3)))
    assert (await head.lease(mac(1), giaddr=LOOPBACK, info=info)).ip == "192.168.100.3"
    assert await head.ask("discover", mac(2), giaddr=LOOPBACK, info=info) is None


async def test_a_vrf_is_echoed_and_confirmed_only_when_the_site_says_so(head):
    named = option82("100", extra=sub(151, b"\0blue"))
    await head.start(two_racks())
    assert (await head.lease(mac(1), giaddr=LOOPBACK, info=named + sub(152))).relay_info == named + sub(152)
    await head.reload(two_racks("[relay]\nconfirm_vrf = true"))
    assert (await head.lease(mac(1), giaddr=LOOPBACK, info=named + sub(152))).relay_info == named
    overridden = named + sub(152, GATEWAY)
    assert (await head.ask("discover", mac(1), giaddr=LOOPBACK, info=overridden)).relay_info == overridden


async def test_subnet_selection_comes_back(head):
    await head.start(two_racks())
    selection = sub(118, "192.168.222.0")
    ack = await head.lease(mac(1), giaddr=LOOPBACK, options=[(118, selection[2:])])
    assert ack.ip.startswith("192.168.222.") and selection in ack.data[240:]
