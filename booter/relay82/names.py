"""The rack that a relay's circuit id and remote id name."""

from msgspec import Struct

from booter.model.network import Rack
from booter.model.rules import Rule
from booter.model.site import Site
from booter.relay82.ids import circuit_host, id_mac, id_text
from booter.relay82.suboptions import RelayInfo


class Named(Struct, frozen=True):
    rack: Rack
    found_by: str
    rule: Rule | None = None


def named_rack(info: RelayInfo, site: Site) -> Named | None:
    topology = site.topology
    for rule, name in rule_matches(info, site):
        if rack := topology.rack_named(name):
            return Named(rack, "rule", rule)
    circuit, remote = id_text(info.circuit_id), id_text(info.remote_id)
    if circuit and (rack := topology.rack_named(circuit)):
        return Named(rack, "circuit-id")
    if remote and (rack := topology.rack_named(remote)):
        return Named(rack, "remote-id")
    if topology.has_switches:
        for found_by, switch in (
            ("remote-id", remote),
            ("remote-id", id_mac(info.remote_id)),
            ("circuit-id", id_mac(info.circuit_id)),
            ("circuit-id", circuit and circuit_host(circuit)),
        ):
            if switch and (rack := topology.rack_of_switch(switch)):
                return Named(rack, found_by)
    return None


def rule_ids(info: RelayInfo) -> dict[str, str]:
    """By the keys of a rule."""
    ids = {}
    for key, value in (("circuit_id", info.circuit_id), ("remote_id", info.remote_id)):
        if value:
            ids[f"{key}_hex"] = value.hex()
            if text := id_text(value):
                ids[key] = text
    return ids


def rule_matches(info: RelayInfo, site: Site) -> list[tuple[Rule, str]]:
    """The rules that match, each with the name that it gives, up to the first that is a rack's."""
    if not site.rules.all:
        return []
    ids, matches = rule_ids(info), []
    for rule in (each for each in site.rules.matching(ids) if each.gives_rack):
        matches.append((rule, name := rule.rack_for(ids)))
        if site.topology.rack_named(name):
            break
    return matches
