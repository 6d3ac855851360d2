"""Each message type, and each reply's fields, against RFC 2131."""

import pytest

from booter.model.refusal import Reason
from tests.support.head import RACK_100, RACK_222
from tests.support.packets import BIOS, IPXE, UEFI, UEFI_HTTP, mac, option82
from tests.support.sites import SERVER, network, node, two_racks

OPTIONS = """resolvers = ["10.64.0.11", "10.64.0.12", "2001:db8::53"]
ntp_servers = ["10.64.0.13"]
domain = "dc1.example"
mtu = 9000
routes = { "10.9.0.0/16" = "192.168.100.2", "10.8.1.128/25" = "192.168.100.3" }
"""
SCRIPT = "http://10.64.0.9/booter/52-54-00-00-00-01/boot.ipxe"


@pytest.fixture
async def head(head):
    await head.start(two_racks(network("admin", "10.64.0"), node("cn1", mac(1)), rack_100=OPTIONS))
    return head


async def test_offer_fields(head):
    offer = await head.ask("discover", mac(1), xid=77, hops=2, secs=9, flags=0x8000, options=UEFI, **RACK_100)
    header = offer.header
    assert (header.op, header.htype, header.hlen, header.hops, header.secs, header.xid) == (2, 1, 6, 0, 0, 77)
    assert (header.ciaddr, header.siaddr, header.giaddr) == ("0.0.0.0", SERVER, "192.168.100.1")
    assert (offer.mac, header.flags, offer.to) == (mac(1), 0x8000, ("192.168.100.1", 67))
    assert offer.options == {
        "message-type": 2,
        "server_id": SERVER,
        "lease_time": 86400,
        "subnet_mask": "255.255.255.0",
        "router": "192.168.100.1",
        "name_server": ["10.64.0.11", "10.64.0.12"],
        "hostname": b"cn1",
        "domain": b"dc1.example",
        "interface-mtu": 9000,
        "NTP_server": "10.64.0.13",
        "relay_agent_information": option82("100"),
    }


async def test_requested_order_is_kept_but_the_mask_precedes_the_router(head):
    offer = await head.ask("discover", mac(1), options=[(55, bytes([42, 3, 200, 15, 1, 3]))], **RACK_100)
    assert offer.order[3:7] == ["subnet_mask", "NTP_server", "router", "domain"]
    assert len(offer.order) == len(set(offer.order))


async def test_classless_routes_hold_the_default_route_and_replace_the_router(head):
    asks = [(55, bytes([1, 121, 3]))]
    offer = await head.ask("discover", mac(1), options=asks, **RACK_100)
    routes = ["10.9.0.0/16:192.168.100.2", "10.8.1.128/25:192.168.100.3", "0.0.0.0/0:192.168.100.1"]
    assert offer.options["classless_static_routes"] == routes and "router" not in offer.options
    without_routes = await head.ask("discover", mac(2), options=asks, **RACK_222)
    assert without_routes.options["router"] == "192.168.222.1"


async def test_long_option_is_split_or_left_out_by_the_clients_size_limit(head):
    routes = ", ".join(f'"10.{n}.1.0/24" = "192.168.100.2"' for n in range(60))
    await head.reload(two_racks(rack_100=f"routes = {{ {routes} }}"))
    roomy = await head.ask("discover", mac(1), options=[(55, b"\x79\3"), ("max_dhcp_size", 1472)], **RACK_100)
    at = roomy.data.index(bytes([121, 255]), 240)
    assert roomy.data[at + 257 : at + 259] == bytes([121, 60 * 8 + 5 - 255])

    tight = await head.ask("discover", mac(1), options=[(55, b"\x79\3")], **RACK_100)
    assert 300 <= len(tight.data) <= 548 and tight.options["router"] == "192.168.100.1"
    assert tight.relay_info == option82("100") and "option 121" in head.event.message


@pytest.mark.parametrize(
    "info", [option82(b"100\0", b"\xff\x00\x52", extra=b"\x97\x03\x00ab\x09\x00"), option82("100", "x" * 240)]
)
async def test_option_82_and_client_id_come_back_in_offer_ack_and_nak(head, info):
    fields = {
        "giaddr": "192.168.100.1",
        "info": info,
        "options": [(61, b"\xffduid\0"), ("max_dhcp_size", 1472)],
    }
    offer = await head.ask("discover", mac(1), **fields)
    for reply in (
        offer,
        await head.select(mac(1), offer.ip, **fields),
        await head.ask("request", mac(1), ip=offer.ip, **fields),  # init-reboot
        await head.select(mac(1), "1.2.3.4", **fields),
    ):
        assert reply.data.rstrip(b"\0").endswith(bytes([82, len(info)]) + info + b"\xff")
        assert b"\x3d\x06\xffduid\0" in reply.data


async def test_option_82_too_long_for_the_reply_is_left_out_and_counted(head):
    info = option82("100", extra=(b"\x09\xc8" + bytes(200)) * 2)
    offer = await head.ask(
        "discover", mac(1), giaddr="192.168.100.1", options=[(82, info[:200]), (82, info[200:])]
    )
    assert offer.relay_info is None and head.event.kind == "offer-without-82"


async def test_options_overloaded_into_file_and_sname_are_joined_in_order(head):
    fields = {"file": b"\x52\x02\x031\xff", "sname": b"\x52\x0200\xff", "options": [(52, b"\3"), (82, b"\1")]}
    assert (await head.ask("discover", mac(1), giaddr="10.255.0.1", **fields)).relay_info == option82("100")


async def test_the_address_follows_the_mac_not_the_client_id(head):
    ids = ([], [(61, b"\1" + bytes(6))], [(61, b"\xffduid")])
    assert len({(await head.lease(mac(2), options=each)).ip for each in ids}) == 1


async def test_the_four_forms_of_request(head):
    ip = (await head.lease(mac(2))).ip
    for form, fields, to in (
        ("init-reboot", {"ip": ip, **RACK_100}, ("192.168.100.1", 67)),
        ("renew", {"ciaddr": ip}, (ip, 68)),
        ("rebind", {"ciaddr": ip, **RACK_100}, ("192.168.100.1", 67)),
    ):
        ack = await head.ask("request", mac(2), **fields)
        assert (ack.kind, ack.ip, ack.to, head.event.details["asked"]) == ("ack", ip, to, form)
        assert ack.header.ciaddr == fields.get("ciaddr", "0.0.0.0")


async def test_nak_fields(head):
    nak = await head.ask("request", mac(2), ip="192.168.222.9", options=UEFI, **RACK_100)
    header = nak.header
    assert (nak.kind, header.flags, nak.file, head.reason) == ("nak", 0x8000, "", Reason.WRONG_SUBNET)
    assert {header.ciaddr, header.yiaddr, header.siaddr} == {"0.0.0.0"}
    assert nak.order == ["message-type", "server_id", "error_message", "relay_agent_information"]


async def test_nak_is_broadcast_on_our_own_link_but_routed_to_a_renewal_from_a_rack(head):
    near, far = await head.lease(mac(2), broadcast=True), await head.lease(mac(3))
    assert (await head.ask("request", mac(4), ciaddr=near.ip)).to == ("255.255.255.255", 68)
    nak = await head.ask("request", mac(4), ciaddr=far.ip)
    assert (nak.kind, nak.to) == ("nak", (far.ip, 68))


async def test_init_reboot_is_silent_for_a_stranger_and_naked_for_a_known_node(head):
    taken = (await head.lease(mac(2))).ip
    for ip in (taken, "192.168.100.77"):
        assert await head.ask("request", mac(3), ip=ip, **RACK_100) is None
        assert head.reason is Reason.UNKNOWN_NODE
    assert (await head.ask("request", mac(2), ip="192.168.100.77", **RACK_100)).kind == "nak"


async def test_request_for_another_server_is_silent_and_stores_nothing(head):
    offer = await head.ask("discover", mac(2), **RACK_100)
    assert await head.ask("request", mac(2), ip=offer.ip, server="10.64.0.10", **RACK_100) is None
    assert (head.reason, await head.held()) == (Reason.OTHER_SERVER, {})
    assert (await head.ask("discover", mac(3), ip=offer.ip, **RACK_100)).ip == offer.ip


@pytest.mark.parametrize("relay", [{}, RACK_100])
async def test_inform(head, relay):
    ack = await head.ask("inform", mac(2), ciaddr="192.168.100.77", options=UEFI, **relay)
    assert (ack.kind, ack.ip, ack.file, ack.to) == ("ack", "0.0.0.0", "", ("192.168.100.77", 68))
    assert "lease_time" not in ack.options and ack.options["domain"] == b"dc1.example"
    assert await head.held() == {}


async def test_inform_from_the_wrong_subnet_is_not_naked(head):
    assert await head.ask("inform", mac(2), ciaddr="192.168.222.7", **RACK_100) is None


async def test_reply_goes_to_the_source_when_the_relay_or_the_site_asks(head):
    source = ("10.64.0.1", 6767)
    assert (await head.ask("discover", mac(2), source, **RACK_100)).to == ("192.168.100.1", 67)
    info = option82("100", extra=b"\x13\0")
    assert (await head.ask("discover", mac(2), source, giaddr="192.168.100.1", info=info)).to == (
        "192.168.100.1",
        6767,
    )
    await head.reload(two_racks('[relay]\nreply_to = "source"'))
    assert (await head.ask("discover", mac(2), source, **RACK_100)).to == source


async def test_nodes_are_spread_over_the_gateways(head):
    await head.reload(two_racks().replace('["192.168.100.1"]', '["192.168.100.1", "192.168.100.2"]'))
    routers = [
        (await head.select(mac(n), f"192.168.100.{n}", **RACK_100)).options["router"] for n in (10, 11)
    ]
    assert routers == [["192.168.100.1", "192.168.100.2"], ["192.168.100.2", "192.168.100.1"]]


def arch(code):
    return [("vendor_class_id", b"PXEClient"), (93, code.to_bytes(2))]


@pytest.mark.parametrize(
    "options, file, vendor_class",
    [
        (BIOS, "undionly.kpxe", None),
        (UEFI, "snponly.efi", None),
        (arch(9), "snponly.efi", None),
        (UEFI[:1], "snponly.efi", None),
        (UEFI_HTTP, "http://10.64.0.9/snponly.efi", b"HTTPClient"),
        (IPXE, SCRIPT, None),
        ([*BIOS, (77, b"iPXE")], SCRIPT, None),
        ([*BIOS, (77, b"\4iPXE")], SCRIPT, None),
        ([*BIOS, (77, b"\3lab\5iPXE\0")], SCRIPT, None),
        ([*BIOS, (77, b"not-iPXE")], "undionly.kpxe", None),
        ([*BIOS[:1], (93, b"\0\2\0\7")], "snponly.efi", None),
        ([*BIOS, (77, b"iPXE"), (175, b"\x15\1\x13")], "undionly.kpxe", None),  # TFTP, and no HTTP
        (arch(27), "", None),
        ([("vendor_class_id", b"udhcp 1.35")], "", None),
    ],
)
async def test_boot_file(head, options, file, vendor_class):
    ack = await head.lease(mac(1), options=options)
    assert (ack.file, ack.options.get("vendor_class_id")) == (file, vendor_class)
    assert ack.options.get(175) == (b"\xb0\1\1\xff" if file == SCRIPT else None)


async def test_arm64_boots_once_its_loader_is_there(head, monkeypatch, tmp_path):
    monkeypatch.setattr("booter.config.site_file.SYSTEM_LOADERS", tmp_path / "none")
    await head.reload(head.text)
    assert (await head.lease(mac(1), options=arch(11))).file == ""
    assert "ipxe-arm64.efi" in head.event.message
    (tmp_path / "root/ipxe-arm64.efi").touch()
    await head.reload(head.text)
    assert (await head.lease(mac(1), options=arch(11))).file == "ipxe-arm64.efi"
    assert (await head.lease(mac(1), options=arch(19))).file == "http://10.64.0.9/ipxe-arm64.efi"


@pytest.mark.parametrize("code, loader", [(6, "ipxe-i386.efi"), (15, "http://10.64.0.9/ipxe-i386.efi")])
async def test_32_bit_uefi(head, tmp_path, code, loader):
    (tmp_path / "root/ipxe-i386.efi").touch()
    await head.reload(head.text)
    assert (await head.lease(mac(1), options=arch(code))).file == loader


async def test_an_unknown_architecture_is_logged_by_number(head):
    await head.lease(mac(1), options=arch(27))
    assert "architecture 27" in head.event.message


async def test_the_boot_file_is_in_the_header_alone_where_old_roms_read_it(head):
    offer = await head.ask("discover", mac(1), options=[*BIOS, (55, bytes([66, 67, 60, 43]))], **RACK_100)
    assert (offer.data[108:236], offer.header.siaddr) == (b"undionly.kpxe".ljust(128, b"\0"), SERVER)
    assert not {"boot-file-name", "dhcp-option-overload", "vendor_class_id"} & set(offer.order)


async def test_text_loses_a_trailing_nul_and_binary_keeps_it(head):
    offer = await head.ask("discover", mac(2), options=[(12, b"n1\0"), (61, b"\xffid\0")], **RACK_100)
    assert head.event.details["client_name"] == "n1" and b"\x3d\4\xffid\0" in offer.data


@pytest.mark.parametrize("max_size, limit", [(None, 548), (100, 548), (576, 548), (600, 572), (9000, 1472)])
async def test_a_short_request_gets_a_reply_of_300_bytes_up_to_the_clients_limit(head, max_size, limit):
    options = [("max_dhcp_size", max_size)] if max_size else []
    assert len((await head.ask("discover", mac(2), options=options, **RACK_222)).data) == 300
    sizes = set()
    for length in range(200, 1300):
        value = bytes(length)
        client_id = [(61, value[at : at + 255]) for at in range(0, length, 255)]
        sizes.add(len((await head.ask("discover", mac(2), options=options + client_id, **RACK_222)).data))
    assert max(sizes) == limit


async def test_a_reply_has_none_of_the_options_that_table_3_forbids(head):
    options = [(55, bytes([50, 51, 55, 57, 1])), ("max_dhcp_size", 1000), ("lease_time", 60), *UEFI]
    offer = await head.ask("discover", mac(2), ip="192.168.100.9", options=options, **RACK_100)
    ack = await head.select(mac(2), offer.ip, options=options, **RACK_100)
    nak = await head.select(mac(2), "192.168.100.8", options=options, **RACK_100)
    for reply in (offer, ack, nak):
        assert not {"requested_addr", "param_req_list", "max_dhcp_size"} & set(reply.order)
        assert ("lease_time" in reply.order) == (reply is not nak)


async def test_without_a_platform_a_node_gets_a_lease_and_the_log_says_why(head):
    await head.reload(two_racks(platform=""))
    assert (await head.lease(mac(1))).file == ""
    assert "boot.platform" in head.event.message
