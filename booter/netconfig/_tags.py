"""The purpose of a pool, a network or a NIC."""

import re

from msgspec import Struct

from booter.model.addresses import MAC_SPELLING, parse_mac
from booter.model.nic_tag import ADMIN, EXTERNAL, MANTA
from booter.netconfig._errors import LookupFailed
from booter.netconfig._services import Object, Services, fetch, is_uuid, read

RESERVED = (ADMIN, MANTA, EXTERNAL)


class _Tagged(Struct):
    name: str | None = None
    nic_tag: str | None = None
    nic_tags_present: list[str] = []

    def has(self, purpose: str) -> bool:
        return self.name == purpose or any(
            tag_is(tag, purpose) for tag in (self.nic_tag, *self.nic_tags_present)
        )


def tag_is(tag: str | None, purpose: str) -> bool:
    """Whether a nic tag has that purpose, with or without a rack."""
    rule = rf"{re.escape(purpose)}(_rack_[a-z0-9_-]+)?"
    return tag is not None and re.fullmatch(rule, tag, re.IGNORECASE | re.ASCII) is not None


def purpose_of(thing: Object | str, services: Services | None = None) -> str | None:
    """Returns `"admin"`, `"manta"` or `"external"`, or None for any other network.

    `thing` is a pool, network or NIC as NAPI gives it, or a nic tag. With `services` it may also be a
    pool's or network's name or UUID, or a NIC's MAC. Of a pool with several, the first in RESERVED wins.
    """
    found = _resolve(thing, services, RESERVED)
    return next((purpose for purpose in RESERVED if found.has(purpose)), None)


def is_tagged(thing: Object | str, purpose: str, services: Services | None = None) -> bool:
    """Whether `thing`, as for `purpose_of`, has this purpose, which need not be a reserved one."""
    return _resolve(thing, services, (purpose,)).has(purpose)


def _resolve(thing: Object | str, services: Services | None, purposes: tuple[str, ...]) -> _Tagged:
    if not isinstance(thing, str):
        return read(thing, _Tagged, "a pool, a network or a NIC")
    text = thing.strip()
    if any(tag_is(text, purpose) for purpose in purposes):
        return _Tagged(nic_tag=text)
    if services and (tag := services.nic_tags.get(text.lower())):
        return _Tagged(nic_tag=tag)
    if is_uuid(text):
        paths = (f"/{collection}/{text.lower()}" for collection in ("networks", "network_pools"))
        found = fetch(services, "napi", f"the network or pool {text}", *paths)
    elif MAC_SPELLING.fullmatch(text):
        found = fetch(services, "napi", f"the NIC {text}", f"/nics/{parse_mac(text).replace(':', '')}")
    elif services and services.napi and text:
        found = fetch(services, "napi", "", "/networks", "/network_pools", name=text)
    else:
        found = []
    named = [_resolve(document, None, purposes) for document in found]
    if len({tuple(map(tagged.has, purposes)) for tagged in named}) > 1:
        raise LookupFailed(f"NAPI has networks of different purposes named {text!r}; give a UUID")
    return named[0] if named else _Tagged()
