"""Site files for tests."""

import json

import pytest

from booter.config.site_file import load_site
from booter.config.table import ConfigError

SERVER = "10.64.0.9"

PLATFORM = """
[platforms.linux]
kernel = "linux/vmlinuz"
initrd = ["linux/initrd.img"]
args = "rack={rack} ip={ip}"
"""

FREE_PORTS = 'dhcp_port = 0\ntftp_port = 0\nhttp_port = 0\napi = "127.0.0.1:0"\n'


def network(tag, prefix, extra=""):
    return f'\n[networks.{tag}]\nsubnet = "{prefix}.0/24"\ngateways = ["{prefix}.1"]\n{extra}\n'


def ranges(prefix, first, last):
    return f'ranges = [{{ start = "{prefix}.{first}", end = "{prefix}.{last}" }}]'


def node(name, mac, extra=""):
    return f'\n[nodes.{name}]\nmac = "{mac}"\n{extra}\n'


def site(*sections, address=SERVER, server="", platform=PLATFORM):
    head = f'[server]\naddress = "{address}"\nroot = "root"\nstate_dir = "state"\n{server}\n'
    return head + platform + "\n".join(sections)


def two_racks(*sections, rack_100="", **keys):
    racks = network("admin_rack_100", "192.168.100", rack_100), network("admin_rack_222", "192.168.222")
    return site(*racks, *sections, **keys)


def manta_rack(number, extra=""):
    """Rack N's is 172.20.N.0/24, on VLAN 102."""
    return network(f"manta_rack_{number}", f"172.20.{number}", f"vlan_id = 102\n{extra}")


MANTA_V6 = """
[networks.manta_v6_100]
nic_tag = "manta_rack_100"
subnet = "2001:db8:100::/64"
gateways = ["2001:db8:100::1"]
"""
BONDED = """interfaces = [
  { name = "eth0", networks = ["admin"] },
  { name = "eth1" }, { name = "eth2" },
  { name = "bond0", bond = ["eth1", "eth2"], mode = "802.3ad", networks = ["manta"] },
]"""


def loopback_site(*sections, server=FREE_PORTS, **keys):
    """Rack N is 127.65.N.0/24."""
    return site(*sections, address="127.64.0.9", server=server, **keys)


def loopback_rack(number, extra=""):
    return network(f"admin_rack_{number}", f"127.65.{number}", extra)


def with_database(text, url):
    """The same site on PostgreSQL; on SQLite for None."""
    return text.replace("[server]\n", f'[server]\ndatabase = "{url}"\n', 1) if url else text


def write_site(directory, text):
    """With stand-ins for the files that a boot fetches."""
    for name in ("undionly.kpxe", "snponly.efi", "linux/vmlinuz", "linux/initrd.img"):
        file = directory / "root" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.write_bytes(f"this is {name}\n".encode() * 100)
    if isinstance(text, dict):
        (directory / "config.json").write_text(json.dumps(text, indent=2))
        return directory / "config.json"
    (directory / "booter.toml").write_text(text)
    return directory / "booter.toml"


def only_fault(directory, text):
    with pytest.raises(ConfigError) as raised:
        load_site(write_site(directory, text))
    (fault,) = raised.value.faults
    return fault
