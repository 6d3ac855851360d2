"""What a server's NICs and a VM's have in common."""

import ipaddress
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from booter.model.addresses import parse_mac
from booter.model.text import choices
from booter.netconfig._errors import NotOnNetwork
from booter.netconfig._tags import RESERVED, tag_is


class Nic(Struct):
    name: str | None = None
    tag: str | None = None
    mac: str | None = None
    ip: str | None = None


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def first_on(nics: Sequence[Nic], purpose: str, what: Literal["ip", "mac"], subject: str) -> str:
    """Returns the IP or the MAC of the first NIC with that purpose. A rack's tag has no priority."""
    nic = next((nic for nic in nics if tag_is(nic.tag, purpose)), None)
    if nic is None:
        tags = choices(dict.fromkeys(nic.tag for nic in nics if nic.tag))
        raise NotOnNetwork(f"{subject} has no NIC on {purpose}; its nic tags are: {tags}")
    value = nic.ip if what == "ip" else nic.mac
    if not value or (what == "ip" and not is_address(value)):  # such as "dhcp"
        raise NotOnNetwork(f"{subject} has a NIC on {purpose}, but gives no {what.upper()} address for it")
    return value


def purpose_of_nic(nics: Sequence[Nic], wanted: str, subject: str) -> str | None:
    """Returns the reserved network of the NIC that has this name, address or MAC."""
    key = _spelled_alike(wanted)
    found = [nic for nic in nics if key and key in (nic.name, nic.ip, _spelled_alike(nic.mac or ""))]
    if not found:
        names = choices(dict.fromkeys(nic.name or nic.mac or "?" for nic in nics))
        raise NotOnNetwork(f"{subject} has no NIC {wanted!r}; its NICs are: {names}")
    return next((purpose for purpose in RESERVED for nic in found if tag_is(nic.tag, purpose)), None)


def _spelled_alike(text: str) -> str:
    with suppress(ValueError):
        return parse_mac(text)
    return text.strip()
