"""Reads what sdc-booter left behind, so that known nodes boot even if the switch is made in an outage."""

import asyncio
import ipaddress
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from booter.model.addresses import Ip, Mac
from booter.model.nic_tag import ADMIN, is_admin_tag
from booter.model.site import Site
from booter.model.triton import Cnapi
from booter.napi_client.records import AdminNetworks, NetworkRecord, NicRecord, PoolRecord
from booter.triton import paths
from booter.triton.boot_plan import MAX_BOOT_BYTES, plan_of
from booter.triton.cache import MAX_NICS, CachedBoot, TritonCache
from booter.triton.platforms import LINUX, system_on_disk

_UNUSABLE = (OSError, ValueError, RecursionError)  # msgspec's errors are ValueErrors.


class _OldNode(Struct, frozen=True):
    at: float
    nic: NicRecord
    network: NetworkRecord
    boot: CachedBoot


class _Networking(Struct, frozen=True):
    vnics: list[dict[str, Any]] = []


async def import_old_cache(site: Site, cnapi: Cnapi, cache: TritonCache, warn: Callable[[str], None]) -> None:
    """Takes over sdc-booter's cache, but not in place of what booter has heard itself."""
    problems: list[str] = []
    try:
        nodes = await asyncio.to_thread(_read_nodes, site, cnapi, problems)
    except FileNotFoundError:
        return
    except OSError as error:
        warn(f"sdc-booter's cache in {cnapi.cache.old_dir} was not imported: {error.strerror}")
        return
    for problem in problems:
        warn(problem)

    taken = []
    for node in sorted(nodes, key=lambda node: -node.at):  # Of two with one address, the later has it.
        mac = node.nic.key
        if mac not in cache.nics and node.nic.address not in cache.holders:
            cache.set_nic(mac, node.nic)
        if mac not in cache.boots and mac in cache.nics and cache.nics[mac].ip == node.nic.ip:
            cache.set_boot(mac, node.boot, node.at)
            taken.append(node)
    cache.add_systems({node.boot.params["platform"]: LINUX for node in taken if node.boot.is_linux})
    if taken and cache.networks is None:
        # Its pool cache has no subnets, so until NAPI answers they are those that its nodes were given.
        networks = {node.network.subnet: node.network for node in reversed(taken)}
        cache.set_networks(AdminNetworks(_read_pool(cnapi), list(networks.values())))
    cache.mark_imported()
    if nodes:
        warn(f"{len(taken)} nodes were imported from {cnapi.cache.old_dir}, which booter will not read again")


def _read_nodes(site: Site, cnapi: Cnapi, problems: list[str]) -> list[_OldNode]:
    nodes = []
    for name in sorted(os.listdir(cnapi.cache.old_dir))[:MAX_NICS]:
        if match := paths.NODE_CACHE.fullmatch(name):
            file = cnapi.cache.old_dir / name
            try:
                nodes.append(_read_node(file, Mac(match[1].lower()), site))
            except _UNUSABLE as error:
                problems.append(f"{file} was not imported: {error}")
    return nodes


def _read_node(file: Path, mac: Mac, site: Site) -> _OldNode:
    params = msgspec.json.decode(_text(file), type=dict[str, Any])
    params["kernel_args"] = params.get("kernel_args") or {}
    networking, vnic = None, {}
    with suppress(*_UNUSABLE):  # A node can boot without this file.
        text = _text(site.server.root / paths.bootfs_dir(mac) / paths.NETWORKING)
        vnics = msgspec.json.decode(text, type=_Networking).vnics
        networking, vnic = text, next((nic for nic in vnics if nic.get("mac") == mac), {})
    plan, _ = plan_of(mac, CachedBoot(params, False, networking), site)

    # Where there is no vnic to say so, the argument that names the admin link does.
    tags = [name.removesuffix("_nic") for name in params["kernel_args"] if name.endswith("_nic")]
    tag = vnic.get("nic_tag") or max(filter(is_admin_tag, tags), key=len, default=ADMIN)
    network = NetworkRecord.of(
        {key: params[key] for key in ("gateway", "resolvers", "routes") if key in params}
        | {
            "uuid": vnic.get("network_uuid", ""),
            "name": tag,
            "nic_tag": tag,
            "subnet": _subnet(plan.ip, plan.netmask),
        }
    )
    network.to_boot_network(tag)
    nic = NicRecord.of(vnic | {"mac": mac, "ip": str(plan.ip), "nic_tag": tag})
    boot = CachedBoot(params, _is_linux(plan.platform, mac, site.server.root), networking)
    return _OldNode(min(file.stat().st_mtime, time.time()), nic, network, boot)


def _is_linux(platform: str, mac: Mac, root: Path) -> bool:
    """Guesses the OS, which the cache lacks. In an outage sdc-booter wrote any script for SmartOS."""
    if system := system_on_disk(platform, root):
        return system == LINUX
    with suppress(*_UNUSABLE):
        return paths.images(platform, is_linux=True).kernel in _text(root / paths.ipxe_script(mac))
    return False


def _read_pool(cnapi: Cnapi) -> PoolRecord | None:
    with suppress(*_UNUSABLE):  # The file holds {} when there is no pool.
        return PoolRecord.of(msgspec.json.decode(_text(cnapi.cache.old_pool_dir / paths.POOL_CACHE)))
    return None


def _subnet(ip: Ip, netmask: Ip) -> str:
    return str(ipaddress.IPv4Interface(f"{ip}/{netmask}").network)


def _text(file: Path) -> str:
    if not file.is_file() or file.stat().st_size > MAX_BOOT_BYTES:
        raise ValueError(f"it is not a regular file of at most {MAX_BOOT_BYTES >> 20} MiB")
    return file.read_text(encoding="utf-8-sig")
