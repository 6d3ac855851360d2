"""The dhcp-host lines of dnsmasq.conf, or a dhcp-hostsfile, whose lines lack the `dhcp-host=`."""

import io
import re

from booter.tools.importing.reading import IPV6, NO_ADDRESS, NO_MAC, Reading, shown

SIGN = re.compile(r"^[ \t]*(?:dhcp-[a-z-]+|conf-(?:file|dir))[ \t]*=", re.MULTILINE)

_OTHER_FILES = ("conf-file", "conf-dir", "conf-script", "dhcp-hostsfile", "dhcp-hostsdir", "read-ethers")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_NO_PART_OF_IT = re.compile(r"(?:(?i:id)|set|net|tag):.*|[0-9]+[smhdwSMHDW]?|infinite|")
_NO_ONE_NIC = re.compile(r".*\*.*|(?!0?1-)[0-9a-fA-F]{1,2}-.*")  # a wildcard, or another ARP type


def read(text: str, reading: Reading) -> None:
    is_conf = bool(SIGN.search(text))
    for line, content in enumerate(io.StringIO(text), 1):
        statement = _COMMENT.sub("", content).strip()
        key, _, value = (part.strip() for part in statement.partition("="))
        if key in _OTHER_FILES:
            reading.not_followed(line, statement)
        elif key == "dhcp-host":
            _host(line, value, reading)
        elif statement and not is_conf:
            _host(line, statement, reading)


def _host(line: int, value: str, reading: Reading) -> None:
    """Reads one host. Its fields come in any order, and each is known by its looks."""
    macs, addresses, names, has_ipv6 = list[str](), list[str](), list[str](), False
    for field in (part.strip().strip('"') for part in value.split(",")):
        if field == "ignore":
            reading.leave_out("hosts that dnsmasq ignores, which booter does not", line)
            return
        if _NO_PART_OF_IT.fullmatch(field):
            continue
        if field.startswith("["):
            has_ipv6 = True
        elif re.fullmatch(r"[0-9.]+", field):
            addresses.append(field)
        elif ":" not in field:
            names.append(field)
        elif not _NO_ONE_NIC.fullmatch(field):
            macs.append(field.rpartition("-")[2])
    if names[1:] or addresses[1:]:
        first, second, *_ = names if names[1:] else addresses
        reading.fault(
            line, f"it has both {shown(first)} and {shown(second)}; a host has one name and address"
        )
    elif not addresses:
        reading.leave_out(IPV6 if has_ipv6 else NO_ADDRESS, line)
    elif not macs:
        reading.leave_out(NO_MAC, line)
    else:
        for mac in macs:  # Several are a conflict, unless they are in another network and skipped.
            reading.add_reservation(line, mac, addresses[0], names[0] if names else None)
