"""The settings of a site that uses Triton's services."""

from dataclasses import dataclass
from pathlib import Path

from booter.model.addresses import Ip

GRUB_LOADER = "pxegrub"


@dataclass(frozen=True, slots=True)
class Napi:
    url: str
    admin_uuid: str
    keep_alive: bool  # This holds for CNAPI too.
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
    old_dir: Path  # sdc-booter kept its cache here.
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
    default_gateways: tuple[Ip, ...] | None  # For the head node's own link. None leaves them to NAPI.
    netmask: Ip | None
    resolvers: tuple[Ip, ...]
    overlay: Overlay | None
    cache: Cache
