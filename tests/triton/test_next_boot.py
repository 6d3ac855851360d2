"""A change in CNAPI is in the very next boot, which costs four calls."""

import pytest

from tests.support.packets import BIOS, IPXE, mac
from tests.support.triton import LINUX, NEWER, SMARTOS, bootfs


def test_a_known_nodes_boot_costs_four_calls_and_sees_a_new_platform(dc):
    server = dc.add_server(1)
    dc.add_nic(server, 2, ["external"])
    dc.start()
    for platform in (SMARTOS, NEWER, LINUX):
        dc.cnapi.boot[server]["platform"] = platform
        dc.forget_calls()
        assert f"/os/{platform}/" in dc.boot(1)
        assert dc.get(bootfs(mac(1))).status == 200
        paths = sorted(path for _, path, _ in dc.calls)
        assert paths == ["/aggregations", f"/boot/{server}", "/nics", "/nics/525400000001"]
    assert dc.daemon.json("nodes")[0].items() >= {"hostname": "cn1", "platform": LINUX}.items()


@pytest.mark.parametrize("delays", [{}, {"/platforms": 1.5}], ids=["quick-list", "slow-list"])
def test_linux_platform_installed_after_the_start_boots_as_linux(dc, delays):
    server = dc.add_server(1)
    dc.start()
    dc.boot(1)
    dc.cnapi.platforms["fresh"] = {"os": "linux"}
    dc.cnapi.boot[server]["platform"] = "fresh"
    dc.cnapi.delays = delays
    assert "/os/fresh/platform/x86_64/vmlinuz" in dc.boot(1)


@pytest.mark.parametrize("kernel", ["x86_64/vmlinuz", "i86pc/kernel/amd64/unix"])
def test_new_platform_whose_kernel_is_on_disk_costs_no_fifth_call(dc, kernel):
    server = dc.add_server(1)
    dc.start()
    dc.put(f"os/fresh/platform/{kernel}")
    dc.cnapi.boot[server]["platform"] = "fresh"
    assert f"/os/fresh/platform/{kernel} " in dc.boot(1)
    assert len(dc.calls) == 4


def test_busy_services_are_not_taken_for_an_outage(dc):
    server = dc.add_server(1)
    dc.start()
    dc.boot(1)
    dc.cnapi.boot[server]["platform"] = NEWER
    dc.napi.delay = dc.cnapi.delay = 0.3
    assert NEWER in dc.boot(1)


@pytest.mark.parametrize("got_as_far_as", [[BIOS], [BIOS, IPXE]], ids=["firmware", "ipxe"])
def test_boot_that_broke_off_does_not_linger_into_the_next(dc, got_as_far_as):
    server = dc.add_server(1)
    dc.start()
    for options in got_as_far_as:
        dc.relay().lease(mac(1), options=options)
    dc.cnapi.boot[server]["platform"] = NEWER
    assert NEWER in dc.boot(1)


def test_node_with_ipxe_in_its_rom_starts_anew_too(dc):
    server = dc.add_server(1)
    dc.start()
    dc.relay().lease(mac(1), options=IPXE)
    dc.cnapi.boot[server]["platform"] = NEWER
    assert NEWER in dc.text(dc.relay().lease(mac(1), options=IPXE).file)
