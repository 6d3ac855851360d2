"""The settings of a site that uses Triton's services, and what CNAPI has a node boot."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from booter.model.addresses import Ip, Mac


@dataclass(frozen=True, slots=True)
class Napi:
    url: str
    admin_uuid: str
    keep_alive: bool  # towards CNAPI too
    pool_seconds: float


@dataclass(frozen=True, slots=True)
class Overlay:
    portolan: str
    underlay_tag: str | None
    overlay_tag: str
    mtu: int | None


@dataclass(frozen=True, slots=True)
class Cache:
    refresh_seconds: float
    refresh_concurrency: int
    purge_seconds: float
    max_age_seconds: float
    old_dir: Path  # sdc-booter's
    old_pool_dir: Path


@dataclass(frozen=True, slots=True)
class Cnapi:
    url: str
    ipxe_http: bool
    chainload_grub: bool
    allow_missing_class_id: bool
    disable_hash: bool
    disable_boot_time_files: bool
    datacenter_name: str | None
    dns_domain: str | None
    default_gateways: tuple[Ip, ...] | None  # on the head node's own link; None leaves it to NAPI
    netmask: Ip | None
    resolvers: tuple[Ip, ...]
    overlay: Overlay | None
    cache: Cache


@dataclass(frozen=True, slots=True)
class BootPlan:
    """Every text in it is safe to put in a script, and every path stays inside its directory."""

    mac: Mac
    ip: Ip
    netmask: Ip
    router: Ip | None  # towards the server, if that is on another subnet
    platform: str
    is_linux: bool
    args: tuple[str, ...]  # each KEY=VALUE
    flags: Mapping[str, str]  # each flag's words, by its name; none for a flag that is off
    serial: str
    console: str
    bootfs: Mapping[str, bytes]  # in the order in which scripts list them
