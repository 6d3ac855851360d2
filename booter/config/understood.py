"""A Triton site's settings as booter has read them, for `booter check`."""

from yarl import URL

from booter.config.parsing import OWN_SECTION, is_json
from booter.config.sdc_booter import JSON_NAMES
from booter.model.site import Site


def understood(site: Site) -> dict[str, object]:
    """Returns the settings by the file's own key names, with defaults. A site without CNAPI has none."""
    server, napi, cnapi = site.server, site.napi, site.cnapi
    if not (napi and cnapi):
        return {}
    overlay, cache, gateways = cnapi.overlay, cnapi.cache, cnapi.default_gateways
    settings = {
        "napi.url": _without_password(napi.url),
        "cnapi.url": _without_password(cnapi.url),
        "napi.admin_uuid": napi.admin_uuid,
        "napi.keep_alive": napi.keep_alive,
        "napi.pool_seconds": napi.pool_seconds,
        "server.address": str(server.address),
        "server.listen": str(server.listen),
        "server.dhcp_port": server.dhcp_port,
        "server.root": str(server.root),
        "leases.seconds": site.leases.seconds,
        "cnapi.default_gateway": None if gateways is None else "".join(map(str, gateways)),
        "cnapi.netmask": cnapi.netmask and str(cnapi.netmask),
        "cnapi.resolvers": [str(ip) for ip in cnapi.resolvers],
        "cnapi.ipxe_http": cnapi.ipxe_http,
        "cnapi.chainload_grub": cnapi.chainload_grub,
        "cnapi.allow_missing_class_id": cnapi.allow_missing_class_id,
        "cnapi.disable_hash": cnapi.disable_hash,
        "cnapi.disable_boot_time_files": cnapi.disable_boot_time_files,
        "cnapi.datacenter_name": cnapi.datacenter_name,
        "cnapi.dns_domain": cnapi.dns_domain,
        "cnapi.overlay.enabled": overlay is not None,
        "cnapi.overlay.portolan": overlay and overlay.portolan,
        "cnapi.overlay.underlay_nic_tag": overlay and overlay.underlay_tag,
        "cnapi.overlay.overlay_nic_tag": overlay and overlay.overlay_tag,
        "cnapi.overlay.mtu": overlay and overlay.mtu,
        "cnapi.cache.refresh_seconds": cache.refresh_seconds,
        "cnapi.cache.refresh_concurrency": cache.refresh_concurrency,
        "cnapi.cache.purge_seconds": cache.purge_seconds,
        "cnapi.cache.max_age_seconds": cache.max_age_seconds,
        "cnapi.cache.old_dir": str(cache.old_dir),
        "cnapi.cache.old_pool_dir": str(cache.old_pool_dir),
        "server.state_dir": str(server.state_dir),
        "server.tftp": server.tftp,
        "server.http": server.http,
        "server.node_files": server.node_files,
        "leases.on_move": site.leases.on_move,
        "relay.on_conflict": site.relay.on_conflict,
        "relay.reply_to": site.relay.reply_to,
    }
    if is_json(site.source):
        return {JSON_NAMES.get(key, f"{OWN_SECTION}.{key}"): value for key, value in settings.items()}
    return settings


def _without_password(url: str) -> str:
    return str(URL(url).with_password("***")) if URL(url).password else url
