"""Options and boot files for BMCs, switches and PDUs."""

from unittest.mock import patch

import pytest
from scapy.layers.dhcp import BOOTP, DHCP, DHCPOptions

from booter.config.warnings import site_warnings
from tests.support.head import RACK_100
from tests.support.packets import IPXE, UEFI, UEFI_HTTP, mac
from tests.support.sites import loopback_rack, loopback_site, network, node, only_fault, two_racks

BMC_LINK = {"giaddr": "10.80.100.1", "circuit": "100"}
# As ONIE's design specification has them.
ONIE = [("vendor_class_id", b"onie_vendor:x86_64-accton_as7712_32x-r0"), (77, b"onie_dhcp_user_class")]
ONIE_CLASS = """
[[classes]]
vendor_class = 'onie_vendor:.*'
options = { 114 = "http://{server}/onie/installer" }
"""


def bmc(extra=""):
    return network("bmc_rack_100", "10.80.100", f"dhcp = true\n{extra}")


def raw(reply):
    """Each option's bytes, by its number."""
    with patch.dict(DHCPOptions, {0: "pad", 255: "end"}, clear=True):  # so that scapy reads none by name
        return dict(each for each in BOOTP(reply.data)[DHCP].options if isinstance(each, tuple))


@pytest.mark.parametrize("options", [[], UEFI, IPXE])
async def test_a_bmc_behind_the_racks_circuit_id_gets_a_bmc_address_and_no_loader(head, options):
    await head.start(two_racks(bmc()))
    ack = await head.lease(mac(1), options, **BMC_LINK)
    assert ack.ip.startswith("10.80.100.") and (ack.file, ack.header.siaddr) == ("", "0.0.0.0")


@pytest.mark.parametrize("link", [RACK_100, BMC_LINK])
async def test_onie_gets_option_114_and_other_clients_do_not(head, link):
    await head.start(two_racks(bmc(), ONIE_CLASS))
    assert raw(await head.lease(mac(1), ONIE, **link))[114] == b"http://10.64.0.9/onie/installer"
    assert 114 not in raw(await head.lease(mac(2), UEFI, **link))


async def test_the_most_specific_wins_option_by_option(head):
    def layer(name, *codes):
        options = ", ".join(f'{code} = "{name}"' for code in codes)
        return f'options = {{ {options} }}\nboot_file = "{name}"\n'

    await head.start(
        two_racks(
            f"[defaults.bmc]\n{layer('purpose', 224, 225, 226, 227, 228)}",
            bmc(layer("network", 225, 226, 227, 228)),
            f"[[classes]]\nuser_class = 'onie_.*'\n{layer('first', 227, 228)}",
            f"[[classes]]\nmac = '52:54:00:00:00:0[12]'\n{layer('second', 226, 227, 228)}",
            f"[[classes]]\nmac = '.*'\npurpose = 'admin'\n{layer('admin', 224)}",
            node("sw1", mac(1), layer("{hostname}", 228)),
        )
    )
    acks = [await head.lease(mac(n), options, **BMC_LINK) for n, options in ((1, ONIE), (2, ONIE), (3, []))]
    assert [raw(acks[0])[code] for code in range(224, 229)] == b"purpose network second first sw1".split()
    assert [(each.file, raw(each)[67]) for each in acks] == [
        ("sw1", b"sw1"),
        ("first", b"first"),
        ("network", b"network"),
    ]


async def test_each_form_of_a_value_and_one_that_replaces_or_removes_booters_own(head):
    options = '{ 150 = { ip = ["10.0.0.1", "10.0.0.2"] }, 43 = { HEX = "01:04 0A" }, 15 = "b", 3 = false }'
    await head.start(two_racks(bmc(f'domain = "a"\noptions = {options}')))
    given = raw(await head.lease(mac(1), [], **BMC_LINK))
    assert (given[150].hex(), given[43].hex(), given[15]) == ("0a0000010a000002", "01040a", b"b")
    assert 3 not in given and list(given)[-1] == 82


async def test_the_admin_networks_boot_file_is_for_clients_that_booter_does_not_boot(head):
    await head.start(two_racks(rack_100='boot_file = "ztp.py"\noptions = { 67 = "ztp.py" }'))
    switch, server = await head.lease(mac(1), []), await head.lease(mac(2), UEFI)
    assert (switch.file, server.file, 67 in raw(server)) == ("ztp.py", "snponly.efi", False)


async def test_a_class_gives_firmware_another_loader_but_ipxe_still_gets_its_script(head):
    await head.start(two_racks("[[classes]]\nvendor_class = '(PXE|HTTP)Client.*'\nboot_file = 'own.efi'"))
    pxe, http, ipxe = [await head.lease(mac(1), each) for each in (UEFI, UEFI_HTTP, IPXE)]
    assert (pxe.file, pxe.header.siaddr) == ("own.efi", "10.64.0.9")
    assert (http.file, http.options["vendor_class_id"]) == ("http://10.64.0.9/own.efi", b"HTTPClient")
    assert ipxe.file.endswith("boot.ipxe")


def test_a_switch_that_was_given_a_boot_file_is_not_stuck(start_daemon, relay_for):
    daemon = start_daemon(loopback_site(loopback_rack(100, 'boot_file = "http://other/ztp"')))
    relay_for(daemon, 100).lease(mac(1), options=[])
    explained = daemon.json("explain", mac(1))
    assert explained["cause"] is None and "http://other/ztp" in explained["message"]


@pytest.mark.parametrize(
    "line, problem",
    [
        (f'options = {{ 114 = "{"x" * 256}" }}', "256 bytes is too long for the reply"),
        (
            f'options = {{ 114 = "{"x" * 240}{{done_url}}" }}',
            "options.114: filled in, its 286 bytes are too long",
        ),
        (f'boot_file = "{"x" * 128}"', "too long for the reply"),
        ("options = { 26 = 9000 }", "expected text in quotes, { ip"),
        ('options = { url = "x" }', "goes by its number"),
        ('options = { 7 = "x", 007 = "y" }', "given twice"),
        ('options = { 51 = { hex = "00" } }', "set leases.seconds"),
        ('options = { 43 = { hex = "1:4" } }', "two hex digits a byte"),
        ('options = { 114 = "{sever}" }', "not a placeholder"),
        ('[[classes]]\nboot_file = "x"', "nothing to match"),
        ('[[classes]]\nmac = ".*"', "nothing to give"),
    ],
)
def test_faults(tmp_path, line, problem):
    assert problem in only_fault(tmp_path, two_racks(bmc(line)))


async def test_options_that_are_too_long_together_are_a_warning_and_the_log_names_those_left_out(head):
    text = "x" * 200
    await head.start(two_racks(bmc(f'options = {{ 224 = "{text}" }}'), ONIE_CLASS.replace("installer", text)))
    (warning,) = site_warnings(head.inventory.site, files=False)
    assert "classes[0]" in warning and "too long for the usual reply" in warning
    asked = [*ONIE, (55, bytes([114]))]
    ack = await head.lease(mac(1), asked, **BMC_LINK)
    assert len(ack.data) <= 548 and 114 in raw(ack) and "option 224" in head.event.message
    assert 224 in raw(await head.lease(mac(1), [*asked, ("max_dhcp_size", 1500)], **BMC_LINK))
