"""A machine on loopback that boots from a real daemon, and a site with an installer."""

import json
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


def uuid_of(number):
    return bytes(range(number, number + 16))


class Machine:
    def __init__(self, daemon, relay, mac, uuid=None):
        self.daemon, self.relay, self.mac = daemon, relay, mac
        self.tell(uuid)

    def tell(self, uuid):
        """Has its firmware send this UUID from now on."""
        told = [(97, b"\0" + uuid)] if uuid else []
        self.firmware, self.ipxe = [*UEFI, *told], [*IPXE, *told]

    def lease(self, options=()):
        self.relay.server = self.daemon.dhcp  # a restart takes other ports
        self.ack = self.relay.lease(self.mac, options=options)
        self.ip = self.ack.ip
        return self.ack

    def renew(self):
        """Returns the answer to its running system's renewal, which a relay passes on."""
        self.relay.server = self.daemon.dhcp
        return self.relay.ask("request", self.mac, ciaddr=self.ip, options=[])

    def fetch(self, url, method="GET"):
        return http(self.daemon.http, method, urlsplit(url).path, source=self.ip)

    def script(self, firmware=None, ipxe=None):
        """From power-on."""
        self.lease(firmware or self.firmware)
        response = self.fetch(self.lease(ipxe or self.ipxe).file)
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

    def order(self, **terms):
        """Orders its install. It is heard first, if booter does not know it yet."""
        body = json.dumps({"nodes": [self.mac], **terms})
        if self.daemon.api("POST", "/v1/install", body)[0] == 404:
            self.lease(self.firmware)
        status, answer = self.daemon.api("POST", "/v1/install", body)
        assert status == 200, answer
        return self

    def install(self, **terms):
        self.order(**terms).carry_out_install()

    def carry_out_install(self):
        assert self.boot() == "installer"
        assert self.fetch(self.args["done"], "POST").status == 200

    @property
    def listed(self):
        return self.daemon.api("GET", f"/v1/nodes/{self.mac}/explain")[1]

    @property
    def state(self):
        return self.listed["state"]

    @property
    def name(self):
        return self.ack.options.get("hostname", b"").decode()
