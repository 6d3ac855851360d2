"""What commands ask of NAPI and CNAPI without the daemon. None of it changes anything."""

from collections.abc import Callable
from typing import Any

from booter.model.addresses import Mac
from booter.model.nic_tag import ADMIN, is_admin_tag
from booter.model.refusal import BooterError
from booter.model.site import Site
from booter.model.topology import Topology
from booter.model.triton import Cnapi, Napi
from booter.napi_client.cnapi import CnapiClient
from booter.napi_client.napi import NapiClient
from booter.napi_client.records import NicRecord
from booter.napi_client.service import UpstreamError
from booter.triton.admin_pool import NO_ADMIN_NETWORK, UNREADABLE, usable_networks
from booter.triton.boot_params import links_of
from booter.triton.fetch import Hardware, hardware_of
from booter.triton.networking import render_networking
from booter.triton.networks import Networks

Say = Callable[[str], None]


async def ping_napi(site: Site) -> dict[str, Any]:
    async with NapiClient(require_napi(site)) as napi:
        return await napi.ping()


async def check_admin_networks(site: Site, warn: Say) -> None:
    """Reads the admin networks as the daemon does. Raises BooterError unless a node could boot on one."""
    async with NapiClient(require_napi(site)) as napi:
        try:
            answer = await napi.admin_networks(with_tags=site.cnapi is not None)
        except UpstreamError as error:
            raise BooterError(f"{UNREADABLE}: {error}") from error
    if not usable_networks(answer, warn):
        raise BooterError(NO_ADMIN_NETWORK)


async def get_nic(site: Site, mac: Mac) -> dict[str, Any]:
    async with NapiClient(require_napi(site)) as napi:
        return (await napi.require_nic(mac)).document


async def every_network(site: Site) -> Topology:
    async with NapiClient(require_napi(site)) as napi:
        return Networks(await napi.networks(), site).topology


async def cnapi_boot_params(site: Site, server: str) -> dict[str, Any]:
    async with CnapiClient(require_cnapi(site).url, keep_alive=False) as cnapi:
        return await cnapi.boot_document(server)


async def server_networking(site: Site, name: str, trace: Say) -> str:
    """Renders networking.json for a server that does not boot from the network, such as a head node."""
    settings = require_cnapi(site)
    async with NapiClient(require_napi(site)) as napi, CnapiClient(settings.url, keep_alive=False) as cnapi:
        servers = await cnapi.servers()
        matches = [server for server in servers if server.uuid == name.lower()]
        matches += [server for server in servers if server.hostname == name]
        if not matches:
            raise BooterError(f"CNAPI has no server with the UUID or hostname {name!r}")
        server = matches[0]
        hardware = await hardware_of(server.uuid, napi)
        trace(f"server {server.uuid}: {len(hardware.nics)} NICs, {len(hardware.aggregations)} aggregations")
        admin_nic = _admin_nic(hardware, lambda tag: tag == ADMIN) or _admin_nic(hardware, is_admin_tag)
        if admin_nic is None:
            raise BooterError(f"no NIC or aggregation of {name} provides an admin nic tag in NAPI")
        trace(f"admin NIC {admin_nic.mac}")
        hardware = hardware.led_by(admin_nic)
        tags = {tag.name: tag for tag in await napi.tags()}
    if missing := [tag for tag in hardware.tag_names if tag not in tags]:
        raise BooterError(f"NAPI does not list the nic tag {missing[0]}")
    links = links_of(hardware, [tags[tag] for tag in hardware.tag_names], admin_nic)
    return render_networking(links, server.hostname, settings)


def _admin_nic(hardware: Hardware, is_admin: Callable[[str], bool]) -> NicRecord | None:
    macs = [nic.mac for nic in hardware.nics if any(map(is_admin, nic.nic_tags_provided))]
    macs += [
        mac
        for aggregation in hardware.aggregations
        if any(map(is_admin, aggregation.nic_tags_provided))
        for mac in aggregation.macs
    ]
    return next((nic for mac in macs for nic in hardware.nics if nic.mac == mac), None)


def require_napi(site: Site) -> Napi:
    if site.napi is None:
        raise BooterError(f"{site.source} has no [napi]; this command is for a Triton site")
    return site.napi


def require_cnapi(site: Site) -> Cnapi:
    if site.cnapi is None:
        raise BooterError(f"{site.source} has no [cnapi]; this command is for a Triton site")
    return site.cnapi
