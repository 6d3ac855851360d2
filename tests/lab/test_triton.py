"""A Triton compute node's boot: real firmware behind ISC dhcrelay, with the stand-ins upstream."""

import hashlib

import pytest

from tests.lab.guest import install_linux, need_guests, power_on
from tests.lab.triton import lab_triton
from tests.support.packets import mac
from tests.support.triton import LINUX, bootfs, module

pytestmark = pytest.mark.timeout(240)

IMAGES = f"os/{LINUX}/platform/x86_64"
EVERY_BYTE = bytes(range(256))


@pytest.mark.parametrize("firmware, by_http", [("bios", False), ("uefi-pxe", True)])
def test_new_node_boots_cnapis_linux_with_napis_address(lab, tmp_path, cleanup, firmware, by_http):
    need_guests()
    dc = lab_triton(lab, tmp_path, cleanup)
    napi, cnapi = dc.napi, dc.cnapi
    napi.add_network("admin_rack_222", "192.168.222")
    cnapi.boot["default"] |= {
        "platform": LINUX,
        "serial": "ttya",
        "kernel_args": {"loglevel": 4, "panic": -1, "cryptomgr.notests": 1},
        "boot_modules": [module("key", EVERY_BYTE)],
    }
    if firmware != "bios":  # Debian 12's iPXE then passes only the files that the kernel asks for by name
        cnapi.boot["default"]["kernel_args"]["initrd"] = "initrd"
    for name in ("extra/joysetup/node.config", f"{IMAGES}/initrd.hash", f"{IMAGES}/filesystem.squashfs.hash"):
        dc.put(name, "stand-in\n")
    real_ports = {"server": {"tftp_port": 69, "http_port": 80}}
    daemon = dc.start(
        prefix=lab.head.prefix, listenIp="0.0.0.0", port=67, ipxeHTTP=by_http, booter=real_ports
    )
    install_linux(dc.root, f"{IMAGES}/vmlinuz", f"{IMAGES}/initrd")

    booted = power_on(lab, 222, mac(3), firmware)

    assert napi.nics[mac(3)]["ip"] == "192.168.222.20"
    expected = {
        "ip=192.168.222.20::192.168.222.1:255.255.255.0::",
        f"admin_rack_222_nic={mac(3)}",
        "boot=live",
    }
    assert expected <= set(booted[1].split())
    networking = lab.head.sh(f"busybox wget -Y off -qO - http://10.64.0.9/{bootfs(mac(3))}").encode()
    for name, content in (("networking.json", networking), ("key", EVERY_BYTE)) if firmware == "bios" else ():
        assert f"FILE {hashlib.sha1(content).hexdigest()}  /etc/triton-{name}\n" in booted.string
    (node,) = daemon.json("nodes")
    assert (node["rack"], node["platform"], node["stage"]) == ("222", LINUX, "initrd")
