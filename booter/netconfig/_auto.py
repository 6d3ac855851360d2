"""config-agent's autoMetadata. A key whose value the document lacks is left out."""

import re
from collections.abc import Iterable, Mapping

from booter.model.nic_tag import ADMIN
from booter.netconfig._nodes import sysinfo_of
from booter.netconfig._services import Object, Services
from booter.netconfig._vms import VmSource, vm_of

AutoMetadata = dict[str, str | list[str]]


def node_auto_metadata(node: Object | str, services: Services | None = None) -> AutoMetadata:
    """Returns `ADMIN_IP`, `ADMIN_IPS`, `SERVER_UUID` and the rest for a compute node's global zone."""
    sysinfo = sysinfo_of(node, services)
    addresses: list[tuple[str | None, str | None]] = [
        (tag, link.ip4addr)
        for link in sysinfo.links.values()
        for tag in link.tags
        if tag == ADMIN or tag.startswith(f"{ADMIN}_")
    ]
    addresses += [(nic.tag, nic.ip) for nic in sysinfo.virtual_nics()]
    names = {"ZONENAME": "global", "SERVER_UUID": sysinfo.uuid, "DATACENTER_NAME": sysinfo.datacenter}
    return _metadata(names, addresses)


def vm_auto_metadata(vm: VmSource, services: Services | None = None) -> AutoMetadata:
    """Returns the keys of `node_auto_metadata` for a zone, with `INSTANCE_UUID` and `PRIMARY_IP`."""
    zone = vm_of(vm, services)
    names = {
        "ZONENAME": zone.zonename or zone.uuid,
        "INSTANCE_UUID": zone.uuid,
        "SERVER_UUID": zone.server_uuid,
        "DATACENTER_NAME": zone.datacenter_name,
        "PRIMARY_IP": zone.nics[0].ip if zone.nics else None,  # whatever the primary flags say
    }
    listed = [nic for nic in zone.nics if nic.ips is not None]
    return _metadata(names, [(nic.nic_tag, ip) for nic in listed for ip in (*(nic.ips or ()), nic.ip)])


def _metadata(
    names: Mapping[str, str | None], addresses: Iterable[tuple[str | None, str | None]]
) -> AutoMetadata:
    """Adds `TAG_IP` and `TAG_IPS` to the names. The last address of a tag is its `TAG_IP`."""
    metadata: AutoMetadata = {key: value for key, value in names.items() if value}
    every: dict[str, dict[str, None]] = {}
    for tag, address in addresses:
        if tag and address:
            # Only a purpose of letters alone loses its rack: sdc_underlay_rack_1 keeps its name.
            name = re.sub(r"^([A-Z]+)_RACK_[A-Z0-9_-]+\Z", r"\1", tag.upper())
            ip = metadata[f"{name}_IP"] = address.partition("/")[0]
            every.setdefault(f"{name}_IPS", {})[ip] = None
    return metadata | {key: list(ips) for key, ips in every.items()}
