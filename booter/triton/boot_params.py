"""Makes a node's boot parameters and networking.json by sdc-booter's rules. It does no I/O."""

from collections.abc import Sequence
from typing import Any

from booter.model.nic_tag import ADMIN
from booter.model.triton import Cnapi
from booter.napi_client.records import NicRecord, TagRecord
from booter.triton.cache import CachedBoot
from booter.triton.fetch import Hardware, NodeFacts
from booter.triton.networking import Links, has_admin_tag, render_networking

_FROM_NIC = ("ip", "netmask", "resolvers", "gateway", "routes")


def boot_of(survey: NodeFacts, cnapi: Cnapi) -> CachedBoot:
    args, nic = _kernel_args(survey), survey.nic.document
    params = survey.boot.document | {"kernel_args": args} | {key: nic[key] for key in _FROM_NIC if key in nic}
    links = links_of(survey.hardware, survey.tags, _admin_nic(survey))
    has_networking = has_admin_tag(links, survey.pool_tags)
    networking = render_networking(links, args.get("hostname"), cnapi) if has_networking else None
    return CachedBoot(params, survey.is_linux, networking)


def links_of(hardware: Hardware, tags: Sequence[TagRecord], admin_nic: NicRecord) -> Links:
    return Links(
        nics=[nic.document for nic in hardware.nics],
        aggregations=[bond.document for bond in hardware.aggregations],
        tags=[tag.document for tag in tags],
        admin_nic=admin_nic.document,
    )


def survey_document(survey: NodeFacts, boot: CachedBoot, platforms: dict[str, Any]) -> dict[str, Any]:
    """Returns what `booter bootparams` prints."""
    links = links_of(survey.hardware, survey.tags, _admin_nic(survey))
    return {
        "adminNic": links.admin_nic,
        "aggrs": links.aggregations,
        "bootParams": boot.params,
        "nics": links.nics,
        "adminPool": survey.pool.document if survey.pool else {},
        "nictags": links.tags,
        "platforms": platforms,
    }


def _admin_nic(survey: NodeFacts) -> NicRecord:
    admin_tags = {ADMIN, *survey.pool_tags}
    providers = [nic for nic in survey.hardware.nics if admin_tags.intersection(nic.nic_tags_provided)]
    return providers[-1] if providers else survey.nic


def _kernel_args(survey: NodeFacts) -> dict[str, Any]:
    nics, aggregations = survey.hardware.nics, survey.hardware.aggregations
    args = dict(survey.boot.kernel_args or {})  # What CNAPI sets for a tag is kept.
    bonded = {mac for bond in aggregations for mac in bond.macs}
    links = [(nic.mac, nic.nic_tags_provided) for nic in nics if nic.mac not in bonded]
    links += [(bond.name, bond.nic_tags_provided) for bond in aggregations]
    for link, tags in links:
        for tag in tags:
            args.setdefault(f"{tag}_nic", link)
    for bond in aggregations:
        args[f"{bond.name}_aggr"] = f'"{",".join(bond.macs)}"'
        args[f"{bond.name}_lacp_mode"] = bond.lacp_mode

    by_nics = {tag for nic in nics for tag in nic.nic_tags_provided}
    by_any = by_nics.union(*(bond.nic_tags_provided for bond in aggregations))
    if ADMIN not in by_nics and by_any.isdisjoint(survey.pool_tags):
        args.setdefault("admin_nic", survey.nic.mac)
    return args
