"""What is legal in a site file, but will keep a machine from booting."""

import os
from collections.abc import Iterator

from booter.config.table import key_path
from booter.ipxe.loaders import PACKAGED, missing_loader_advice
from booter.ipxe.script import is_url
from booter.model.addresses import NO_IP
from booter.model.nic_tag import ADMIN
from booter.model.site import Site


def site_warnings(site: Site, *, files: bool = True) -> list[str]:
    found = [*_platform_warnings(site), *_network_warnings(site), *(_file_warnings(site) if files else ())]
    return [f"{site.source}: {warning}" for warning in found]


def _platform_warnings(site: Site) -> Iterator[str]:
    if not site.platforms and not site.default_platform:
        yield "platforms: none is defined, so nodes get a lease and nothing to boot"
    elif not site.default_platform:
        yield "boot.platform: not set, so only racks and nodes that name a platform will boot"


def _network_warnings(site: Site) -> Iterator[str]:
    server = site.server.address
    if site.server.listen not in (NO_IP, server):
        yield f"server.listen: nodes are sent to {server}, but booter listens on {site.server.listen} only"
    if not site.napi and not any(each.dhcp and each.tag.purpose == ADMIN for each in site.networks):
        yield "networks: no admin network gives leases, so nothing can boot"
    for network in site.networks:
        key, purpose = key_path("networks", network.name), network.tag.purpose
        if purpose != ADMIN and purpose.startswith(ADMIN):
            yield f"{key}: its purpose is {purpose}, so it boots nothing; a rack's tag is admin_rack_ID"
        if network.dhcp and server not in network.subnet and not network.routers(server, server):
            yield f"{key}: no gateway and no route to {server}, so its nodes cannot reach booter"
        if network.dhcp and all(each.tags for each in network.ranges):
            yield f"{key}.ranges: none is without tags, so only pinned nodes get an address"
    for rack in () if site.napi else site.topology.racks.values():
        if not site.topology.dhcp_networks(rack, ADMIN):
            yield f"{key_path('racks', rack.id)}: it cannot boot without a network admin_rack_{rack.id}"


def _file_warnings(site: Site) -> Iterator[str]:
    for arch in PACKAGED:
        if arch not in site.loaders_found:
            yield missing_loader_advice(arch)
    root = site.server.root
    for name, platform in site.platforms.items():
        for key, image in (("kernel", platform.kernel), *(("initrd", each) for each in platform.initrd)):
            if is_url(image):
                continue
            path, place = root / image, key_path("platforms", name, key)
            if not os.path.isfile(path) or not os.access(path, os.R_OK):
                yield f"{place}: {path} is missing or unreadable"
            elif not path.resolve().is_relative_to(root.resolve()):
                yield f"{place}: {path} links to a file outside server.root, so it is not served; copy it in"
