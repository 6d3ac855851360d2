"""networking.json, from which a Triton node sets up its links at boot."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from booter.model.nic_tag import ADMIN
from booter.model.triton import Cnapi, Overlay

Document = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Links:
    """One node's objects as NAPI gives them, since the file carries them whole."""

    nics: Sequence[Document]
    aggregations: Sequence[Document]
    tags: Sequence[Document]
    admin_nic: Document


def has_admin_tag(links: Links, pool_tags: Collection[str]) -> bool:
    """Whether a link has an admin tag. If none has, the file would leave the node with no admin link."""
    return any(tag["name"] == ADMIN or tag["name"] in pool_tags for tag in links.tags)


def render_networking(links: Links, hostname: object, cnapi: Cnapi) -> str:
    admin = links.admin_nic
    nics = [admin, *(nic for nic in links.nics if nic["mac"] != admin["mac"])]
    vnics = [dict(nic) for nic in nics if nic.get("ip")]
    rules = _apply_underlay(vnics, cnapi.overlay) if cnapi.overlay else {}

    providers = {tag: nic["mac"] for nic in nics for tag in nic.get("nic_tags_provided", ())}
    providers |= {
        tag: bond["name"] for bond in links.aggregations for tag in bond.get("nic_tags_provided", ())
    }
    if len(vnics) == 1:
        providers.setdefault(admin.get("nic_tag") or ADMIN, admin["mac"])

    document = {
        "nictags": [
            {**tag, "mac": providers[tag["name"]]} if tag["name"] in providers else tag for tag in links.tags
        ],
        "admin_tag": admin.get("nic_tag"),
        "resolvers": list(dict.fromkeys(ip for nic in nics for ip in nic.get("resolvers", ()))),
        "routes": {to: via for nic in nics for to, via in nic.get("routes", {}).items()},
        "vnics": vnics,
        "dns_domain": cnapi.dns_domain,
        "hostname": hostname or None,
        "datacenter_name": cnapi.datacenter_name,
        "nictag_rules": rules or None,
        "aggregations": links.aggregations,
    }
    known = {key: value for key, value in document.items() if value is not None}
    return json.dumps(known, indent=2, ensure_ascii=False)


def _apply_underlay(vnics: list[dict[str, Any]], overlay: Overlay) -> dict[str, str]:
    """Marks the vnic that carries the overlay, and returns the rule that makes its tunnels."""
    rules = {}
    for vnic in vnics:
        if vnic.get("underlay") is True and vnic.get("nic_tag", "") == overlay.underlay_tag:
            vnic["overlay_nic_tags_provided"] = [overlay.overlay_tag]
            properties = [
                f"svp/host={overlay.portolan}",
                f"svp/underlay_ip={vnic['ip']}",
                f"vxlan/listen_ip={vnic['ip']}",
                *([f"mtu={overlay.mtu}"] if overlay.mtu else []),
            ]
            rules[overlay.overlay_tag] = " -p ".join(["-e vxlan -s svp", *properties])
    return rules
