"""A machine on loopback that boots from a real daemon, and a site with an installer."""

import re
from urllib.parse import urlsplit

from tests.support.daemon import http
from tests.support.packets import IPXE, UEFI

INSTALLER = """
[boot]
platform = "installer"

[platforms.installer]
kernel = "linux/vmlinuz"
initrd = ["linux/initrd.img"]
args = "host={hostname} url={files_url}/answers done={done_url}"
files = { answers = "answers.j2" }
then = "local"

[platforms.rescue]
kernel = "linux/vmlinuz"
initrd = ["linux/initrd.img"]
args = "rescue"
"""
ANSWERS = "{{ hostname }} {{ ip }}\n"


class Machine:
    def __init__(self, daemon, relay, mac):
        self.daemon, self.relay, self.mac = daemon, relay, mac

    def lease(self, options=()):
        self.relay.server = self.daemon.dhcp  # a restart takes other ports
        self.ack = self.relay.lease(self.mac, options=options)
        self.ip = self.ack.ip
        return self.ack

    def fetch(self, url, method="GET"):
        return http(self.daemon.http, method, urlsplit(url).path, source=self.ip)

    def script(self, firmware=UEFI, ipxe=IPXE):
        """From power-on."""
        self.lease(firmware)
        response = self.fetch(self.lease(ipxe).file)
        assert response.status == 200, self.daemon.log
        self.text = response.body.decode()
        self.args = dict(re.findall(r" (\w+)=(\S+)", self.text)) or getattr(self, "args", {})
        return "disk" if "exit" in self.text else "rescue" if "rescue" in self.text else "installer"

    def boot(self):
        """Returns what it booted."""
        booted, before = self.script(), len(self.daemon.log)
        for kind, url in re.findall(r"^(kernel|initrd) (\S+)", self.text, re.MULTILINE):
            assert self.fetch(url).status == 200
            self.daemon.logged(f"stage={kind}", after=before)
        return booted

    def install(self):
        assert self.boot() == "installer"
        assert self.fetch(self.args["done"], "POST").status == 200

    @property
    def listed(self):
        return self.daemon.api("GET", f"/v1/nodes/{self.mac}/explain")[1]
