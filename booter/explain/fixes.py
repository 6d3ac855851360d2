"""The lines to add to the site file for a request that was refused as unknown-rack."""

import json
import re
from collections.abc import Iterable
from itertools import count
from typing import Any

from msgspec import Struct

from booter.config.parsing import OWN_SECTION, is_json
from booter.explain.steps import raw_id
from booter.journal.progress import RelayStatus
from booter.journal.timelines import Facts
from booter.model.addresses import Ip, Subnet
from booter.model.network import Rack
from booter.model.nic_tag import ADMIN, admin_tag, is_rack_id
from booter.model.site import Site
from booter.relay82.locate import RelayEvidence, named_rack, rule_matches
from booter.relay82.suboptions import RelayInfo, id_text

_LIKE_A_RACK = re.compile(
    rf"(?:{ADMIN}_rack_(?P<tagged>[\w-]{{1,64}})|(?:r|rack[-_]?)?\d{{1,8}})", re.I | re.A
)


class Fix(Struct, frozen=True):
    when: str
    lines: list[str]


def evidence_of(facts: Facts) -> RelayEvidence:
    info = RelayInfo(raw_id(facts, "circuit_id") or None, raw_id(facts, "remote_id") or None)
    return RelayEvidence(info, Ip.parse(facts.get("relay", "0.0.0.0")), Ip.parse(facts["link"]))


def fixes_for(evidence: RelayEvidence, site: Site, relays: Iterable[RelayStatus]) -> list[Fix]:
    """Returns the edits that would each place the request, the likeliest first."""
    info = evidence.relay_info or RelayInfo()
    if not evidence.giaddr:
        return (
            [_new_network(ADMIN, evidence, site, "If booter should serve that link")] if evidence.link else []
        )
    named = named_rack(info, site)
    if rack := named.rack if named else site.topology.rack_of_relay(evidence.giaddr):
        return [_new_network(admin_tag(rack.id), evidence, site, f"If rack {rack.id} should boot")]
    tag = admin_tag(_new_rack_id(info, evidence.link, site))
    new = _new_network(tag, evidence, site, "If this is a new rack")
    if evidence.link != evidence.giaddr:  # the relay has named the node's own subnet
        return [new]
    resembled = _resembled_rack(info, site)
    serves_others = any(relay.rack and relay.address == str(evidence.giaddr) for relay in relays)
    known = _known_rack(resembled, evidence, site, by_rule=serves_others)
    return [known, new] if resembled or serves_others else [new, known]


def _texts(info: RelayInfo) -> list[str]:
    return [text for text in map(id_text, (info.circuit_id, info.remote_id)) if text]


def _new_rack_id(info: RelayInfo, link: Ip, site: Site) -> str:
    alike = [match["tagged"] or match[0] for match in map(_LIKE_A_RACK.fullmatch, _texts(info)) if match]
    ruled = [name for _, name in rule_matches(info, site) if is_rack_id(name)]
    by_number = (str(number) for number in count(link >> 8 & 0xFF))
    return next(
        name for names in (ruled, alike, by_number) for name in names if not site.topology.rack_named(name)
    )


def _resembled_rack(info: RelayInfo, site: Site) -> Rack | None:
    """Finds rack 12 for an id such as "rack12" or "tor-12a". A port's or VLAN's number tells nothing."""
    for text in _texts(info):
        if match := re.match(r"(?:r|rack|tor|leaf)[-_ ]?(r?(\d+))", text, re.IGNORECASE):
            for name in (match[1], match[2], f"r{match[2]}", match[2].lstrip("0")):
                if rack := site.topology.rack_named(name):
                    return rack
    return None


def _new_network(tag: str, evidence: RelayEvidence, site: Site, condition: str) -> Fix:
    if not site.lists_networks:
        return Fix(
            f"{condition}, give NAPI a network with the nic tag {tag}, and put it in the admin pool.", []
        )
    if evidence.link == evidence.giaddr and site.topology.rack_of_relay(evidence.giaddr):  # a loopback
        blanks = {"subnet": "SUBNET/24", "gateways": ["GATEWAY"]}
        return Fix(f"{condition}, add this, with its addresses:", _lines(site, "networks", tag, blanks))
    subnet = _free_subnet_at(evidence.link, site)
    first = subnet.first
    keys: dict[str, Any] = {"subnet": str(subnet)}
    if evidence.giaddr:
        keys["gateways"] = [str(evidence.link if evidence.link != first else Ip(first + 1))]
    guess = f"It takes {evidence.link} to be on the node's link, and guesses a /{subnet.prefix}"
    return Fix(f"{condition}, add this. {guess}:", _lines(site, "networks", tag, keys))


def _free_subnet_at(ip: Ip, site: Site) -> Subnet:
    """Returns the /24 around an address, or the largest part of it that overlaps no network."""
    for prefix in range(24, 33):
        hosts = (1 << 32 - prefix) - 1
        subnet = Subnet(Ip(ip & ~hosts), Ip(ip | hosts), prefix)
        if not any(subnet.overlaps(network.subnet) for network in site.networks):
            break
    return subnet


def _known_rack(rack: Rack | None, evidence: RelayEvidence, site: Site, *, by_rule: bool) -> Fix:
    rack_id, info = rack.id if rack else "ID", evidence.relay_info or RelayInfo()
    condition = f"If this is rack {rack.id}" if rack else "If this is a rack that booter has, here called ID"
    key, value = ("circuit_id", info.circuit_id) if info.circuit_id else ("remote_id", info.remote_id)
    if by_rule and value:  # listing a relay that serves other racks too would draw their nodes here
        text = id_text(value)
        match = {key: re.escape(text)} if text else {f"{key}_hex": value.hex()}
        lines = _lines(site, "rules", None, match | {"rack": rack_id})
        return Fix(f"{condition}, correct the id on its switch, or add:", lines)
    relays = [*map(str, rack.relays if rack else ()), str(evidence.giaddr)]
    verb = "set this in its table" if rack in site.declared_racks else "add"
    when = f"{condition}, and {evidence.giaddr} is its switch's loopback, {verb}:"
    return Fix(when, _lines(site, "racks", rack_id, {"relays": relays}))


def _lines(site: Site, section: str, name: str | None, keys: dict[str, Any]) -> list[str]:
    """Spells a table as the site file would. Without a name, the table is an item of a list."""
    if is_json(site.source):
        return [f'"{OWN_SECTION}": {json.dumps({section: {name: keys} if name else [keys]})}']
    header = f"[{section}.{name}]" if name else f"[[{section}]]"
    return [header, *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
