"""A site that keeps its own TFTP and HTTP servers, for which booter writes the files."""

import os
import socket

from tests.support.packets import BIOS, IPXE, mac
from tests.support.triton import LINUX, NEWER, OTHER_SERVERS, bootfs, menu_name, module, script_name


def written(dc, number):
    dc.relay().lease(mac(number), options=BIOS)
    return (dc.root / dc.relay().lease(mac(number), options=IPXE).file).read_text()


def test_files_are_there_before_the_offer_and_are_those_that_booter_would_serve(dc, cleanup):
    dc.add_server(1, boot_modules=[module("etc/conf")])
    names = [script_name(mac(1)), menu_name(mac(1)), bootfs(mac(1)), bootfs(mac(1), "etc/conf")]
    dc.start()
    served = [dc.text(name) for name in names]
    assert not any((dc.root / name).exists() for name in names)
    ports = {"tftp_port": dc.daemon.tftp[1]}
    dc.daemon.stop()

    cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(dc.daemon.tftp)  # the other server
    cleanup.callback(os.umask, os.umask(0o077))  # as under systemd
    dc.start(booter={"server": OTHER_SERVERS["server"] | ports})
    assert dc.relay().ask("discover", mac(1))
    assert [(dc.root / name).read_text() for name in names] == served
    modes = [(dc.root / each).stat().st_mode & 0o777 for each in (names[3], "bootfs", bootfs(mac(1), "etc"))]
    assert modes == [0o644, 0o755, 0o755]


def test_each_boot_costs_four_calls_and_sees_a_new_platform(dc):
    server = dc.add_server(1)
    dc.start(booter=OTHER_SERVERS)
    for platform in (NEWER, LINUX):
        dc.cnapi.boot[server]["platform"] = platform
        dc.forget_calls()
        assert platform in written(dc, 1) and len(dc.calls) == 4


def test_files_are_written_from_the_cache_in_an_outage(dc):
    dc.add_server(1, platform=LINUX)
    dc.start(booter=OTHER_SERVERS)
    before = written(dc, 1)
    (dc.root / script_name(mac(1))).unlink()
    dc.go_down()
    dc.restart()
    assert written(dc, 1) == before


def test_refresh_writes_every_servers_files(dc):
    dc.add_server(1)
    assert dc.run("full-cache-refresh", booter=OTHER_SERVERS).returncode == 0
    assert "hostname=cn1," in (dc.root / script_name(mac(1))).read_text()


def test_a_link_in_a_nodes_directory_leads_no_write_out_of_it(dc):
    dc.add_server(1, boot_modules=[module("etc/conf")])
    (outside := dc.directory / "outside").mkdir()
    dc.put(bootfs(mac(1)))
    (dc.root / bootfs(mac(1), "etc")).symlink_to(outside)
    dc.start(booter=OTHER_SERVERS)
    written(dc, 1)
    assert list(outside.iterdir()) == [] and (dc.root / bootfs(mac(1), "etc/conf")).read_text() == "x"


def test_no_offer_when_the_files_cannot_be_written(dc):
    dc.add_server(1)
    dc.put("bootfs", "a file in the way")
    dc.start(booter=OTHER_SERVERS)
    assert "cannot write the files" in dc.refusal(1)
    (dc.root / "bootfs").unlink()
    assert "hostname=cn1," in written(dc, 1)
