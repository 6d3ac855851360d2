"""`booter export KIND`, for the command and for its route."""

import re
from collections.abc import Sequence

from msgspec import Struct

from booter.exports import ntp, relay
from booter.exports.firewall import firewall_rules
from booter.exports.neutron import neutron_settings
from booter.hostnet.text import Rendered
from booter.model.lookup import find_rack
from booter.model.refusal import BadRequest
from booter.model.site import Site
from booter.model.topology import Topology

# Each kind's formats, its default first.
FORMATS = {
    "relay": tuple(relay.VENDORS),
    "ntp": tuple(ntp.DAEMONS),
    "firewall": ("nftables",),
    "neutron": ("yaml",),
}
MAX_INTERFACES = 64


class Export(Struct, frozen=True):
    """Which export is asked for, and with which options."""

    kind: str
    format: str | None = None
    rack: str | None = None
    interfaces: Sequence[str] = ()
    uplinks: Sequence[str] = ()


def render_export(export: Export, site: Site, topology: Topology) -> Rendered:
    """Checks the request and renders the export. Raises BadRequest or NotFound."""
    kind = export.kind.strip().lower()
    if kind not in FORMATS:
        raise BadRequest(f"there is no export {export.kind!r}; choose from {', '.join(FORMATS)}")
    form = (export.format or FORMATS[kind][0]).strip().lower()
    if form not in FORMATS[kind]:
        raise BadRequest(f"{kind} has no format {export.format!r}; choose from {', '.join(FORMATS[kind])}")
    names = [*export.interfaces, *export.uplinks]
    if (names and kind != "relay") or (export.rack is not None and kind not in ("relay", "neutron")):
        raise BadRequest("a rack goes with relay and neutron only, and interfaces with relay only")
    if len(names) > MAX_INTERFACES:
        raise BadRequest(f"more than the limit of {MAX_INTERFACES} interfaces")
    for name in names:
        if not re.fullmatch(r"\w[\w./:-]{0,63}", name, re.ASCII):
            raise BadRequest(f"{name!r} is not an interface's name")
    rack = None if export.rack is None else find_rack(export.rack, topology)

    if kind == "neutron":
        return Rendered.yaml(neutron_settings(site, topology, rack))
    if kind == "relay":
        lines = relay.relay_settings(form, site, topology, rack, export.interfaces, export.uplinks)
    elif kind == "ntp":
        lines = ntp.ntp_settings(form, topology)
    else:
        lines = firewall_rules(site, topology)
    return Rendered("".join(f"{line}\n" for line in lines))
