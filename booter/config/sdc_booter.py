"""Translates sdc-booter's config.json to the tables of a TOML site file, so that one reader checks both."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import Any
from urllib.parse import quote

from booter.config.parsing import OWN_SECTION
from booter.config.table import Faults, Table, is_key


class _Is(Enum):
    REQUIRED = auto()
    OPTIONAL = auto()


# Each key of config.json, with the site file's key that does the same.
_KEYS = {
    "napi.url": ("napi.url", _Is.REQUIRED),
    "cnapi.url": ("cnapi.url", _Is.REQUIRED),
    "adminUuid": ("napi.admin_uuid", _Is.REQUIRED),
    "listenIp": ("server.listen", _Is.REQUIRED),
    "port": ("server.dhcp_port", _Is.REQUIRED),
    "serverIp": ("server.address", _Is.REQUIRED),
    "tftpRoot": ("server.root", _Is.REQUIRED),
    "defaultGateway": ("cnapi.default_gateway", _Is.REQUIRED),
    "netmask": ("cnapi.netmask", _Is.REQUIRED),
    "leaseTime": ("leases.seconds", _Is.REQUIRED),
    "resolvers": ("cnapi.resolvers", _Is.OPTIONAL),
    "ipxeHTTP": ("cnapi.ipxe_http", _Is.OPTIONAL),
    "chainloadGrub": ("cnapi.chainload_grub", _Is.OPTIONAL),
    "allowMissingClassID": ("cnapi.allow_missing_class_id", _Is.OPTIONAL),
    "disableHash": ("cnapi.disable_hash", _Is.OPTIONAL),
    "disableBootTimeFiles": ("cnapi.disable_boot_time_files", _Is.OPTIONAL),
    "datacenterName": ("cnapi.datacenter_name", _Is.OPTIONAL),
    "dnsDomain": ("cnapi.dns_domain", _Is.OPTIONAL),
    "overlay.enabled": ("cnapi.overlay.enabled", _Is.OPTIONAL),
    "overlay.portolan": ("cnapi.overlay.portolan", _Is.OPTIONAL),
    "overlay.underlayNicTag": ("cnapi.overlay.underlay_nic_tag", _Is.OPTIONAL),
    "overlay.overlayNicTag": ("cnapi.overlay.overlay_nic_tag", _Is.OPTIONAL),
    "overlay.defaultOverlayMTU": ("cnapi.overlay.mtu", _Is.OPTIONAL),
    "cache.dir": ("cnapi.cache.old_dir", _Is.REQUIRED),
    "cache.refreshIntervalSeconds": ("cnapi.cache.refresh_seconds", _Is.REQUIRED),
    "cache.purgeIntervalSeconds": ("cnapi.cache.purge_seconds", _Is.REQUIRED),
    "cache.maxCacheFileAgeSeconds": ("cnapi.cache.max_age_seconds", _Is.REQUIRED),
    "cache.refreshConcurrency": ("cnapi.cache.refresh_concurrency", _Is.REQUIRED),
    "poolCache.dir": ("cnapi.cache.old_pool_dir", _Is.REQUIRED),
    "poolCache.updateIntervalSeconds": ("napi.pool_seconds", _Is.REQUIRED),
    "agent": ("napi.keep_alive", _Is.OPTIONAL),
}
JSON_NAMES = {ours: theirs for theirs, (ours, _) in _KEYS.items()}

_OFF_IF_ABSENT = ("ipxeHTTP", "overlay.enabled")  # In a TOML file they are on.
_NUMBER_KEY = re.compile(r"port|leaseTime|.*(Seconds|Concurrency|MTU)")


def translate(document: dict[str, Any], file: Path) -> tuple[Table, tuple[str, ...]]:
    """Returns the site's tables, whose faults name config.json's keys, and the keys that have no effect."""
    faults = Faults(file, {f"{OWN_SECTION}.{ours}": theirs for ours, theirs in JSON_NAMES.items()})
    top = Table(_without_nulls(document), "", faults)
    sections = {"": top}
    for name in ("napi", "cnapi", "overlay", "cache", "poolCache"):
        sections[name] = Table(_without_nulls(top.mapping(name)), name, faults)

    site = top.mapping(OWN_SECTION)
    for theirs, (ours, need) in _KEYS.items():
        section, _, key = theirs.rpartition(".")
        value = _as_meant(theirs, sections[section], key, need)
        if value is not None:
            _put(site, ours, value, faults)
        elif need is _Is.REQUIRED and section not in faults.keys:
            faults.add(theirs, "missing; sdc-booter requires it too")
        elif theirs in _OFF_IF_ABSENT:
            _put(site, ours, False, None)
    ignored = tuple(table.place(key) for table in sections.values() for key in table.unread())
    return Table(site, OWN_SECTION, faults), ignored


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _as_meant(name: str, table: Table, key: str, need: _Is) -> Any:
    """Returns the value as JavaScript would have used it. A template leaves "" for what is not set."""
    value = table.get(key, lambda value: value)
    if name == "agent":
        return None if value is None else value is not False
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return value
    if key == "url":
        return _with_credentials(value, table)
    if _NUMBER_KEY.fullmatch(key) and re.fullmatch(r"\s*[0-9]{1,12}\s*", value):
        return int(value)
    return value if value.strip() or need is _Is.REQUIRED else None


def _with_credentials(url: str, table: Table) -> str:
    def escaped(key: str) -> str:
        value = table.get(key, lambda value: value, "")
        if type(value) not in (str, int):
            table.fault(key, "expected text in quotes")
        return quote(str(value), safe="", errors="replace")

    user, password = escaped("username"), escaped("password")
    return url.replace("://", f"://{user}:{password}@", 1) if user and "@" not in url else url


def _put(site: dict[str, Any], path: str, value: Any, faults: Faults | None) -> None:
    """Sets a key, unless booter's own section has it too. With `faults`, that is recorded as a fault."""
    *parents, last = path.split(".")
    for parent in parents:
        site = site.setdefault(next(_spellings(site, parent), parent), {})
        if not isinstance(site, dict):
            return  # The reader reports it.
    if next(_spellings(site, last), None) is None:
        site[last] = value
    elif faults:
        faults.add(JSON_NAMES[path], f"given twice, also as {OWN_SECTION}.{path}")


def _spellings(table: dict[str, Any], key: str) -> Iterator[str]:
    return (spelling for spelling in table if is_key(spelling, key))
