"""dnsmasq's lease file: on each line the expiry, the MAC, the address, the name and the client id."""

import io
import math
import re

from booter.tools.importing.reading import IPV6, NOT_ETHERNET, Lease, Reading

SIGN = re.compile(
    r"\A\s*(?:\d+[ \t]+[^\s,;]+[ \t]+[\d.]+[ \t]+\S+[ \t]+[0-9a-f:*]+[ \t]*$|duid )", re.MULTILINE
)

_EXPIRY = re.compile(r"[0-9]{1,19}")
_OTHER_HARDWARE = re.compile(r"(?!01)[0-9a-f]{2}-[0-9a-f:]*")  # its ARP type comes first


def read(text: str, reading: Reading) -> None:
    leases = []
    for line, content in enumerate(io.StringIO(text), 1):
        match content.split():
            case [] | ["duid", _] | ["vendorclass" | "agent-info", _, _]:  # these are no leases
                pass
            case [_, _, ip, _, _] if ":" in ip:
                reading.leave_out(IPV6, line)
            case [_, mac, _, _, _] if _OTHER_HARDWARE.fullmatch(mac):
                reading.leave_out(NOT_ETHERNET, line)
            case [expiry, mac, ip, name, _] if _EXPIRY.fullmatch(expiry):
                leases.append(Lease(line, mac, ip, None if name == "*" else name, int(expiry) or math.inf))
            case _:
                reading.fault(
                    line, "not a lease of dnsmasq: expected expiry, MAC, address, name and client id"
                )
    reading.add_leases(leases)
