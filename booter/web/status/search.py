"""Finds nodes by a part of a MAC, a name or an address, and racks by an id, a switch or an address."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from booter.model.addresses import Ip, Mac, parse_mac
from booter.model.lookup import natural_order
from booter.model.node import is_placeholder
from booter.model.topology import Topology
from booter.turns import in_batches
from booter.web.status.nodes import NO_RACK, NodeSummary
from booter.web.status.racks import RackSummary

MAX_NODES_FOUND = 50
MAX_RACKS_FOUND = 10

# Dots count only between Cisco's groups of four, or a part of an IP address would find MACs.
_PART_OF_A_MAC = re.compile(r"[0-9a-f: -]{2,}|([0-9a-f]{4}\.){1,2}[0-9a-f]{0,4}")


class Indexed(Struct, frozen=True, gc=False):
    words: str  # each between two line ends, in lower case
    tile: NodeSummary


class SearchResult(Struct, frozen=True):
    nodes: Sequence[NodeSummary]
    node_count: int
    racks: Sequence[str]


def indexed(tile: NodeSummary, macs: Iterable[Mac], addresses: Iterable[str]) -> Indexed:
    bare = [mac.replace(":", "") for mac in macs if not is_placeholder(mac)]
    return Indexed("\n".join(["", (tile.name or "").lower(), *bare, *addresses, ""]), tile)


async def search(
    query: str, index: Sequence[Indexed], rows: Mapping[str, RackSummary], topology: Topology
) -> SearchResult:
    text = " ".join(query.lower().split())
    if not text:
        return SearchResult([], 0, [])
    other = _other_spelling(text)
    whole = f"\n{text}\n", f"\n{other}\n"
    exact, partial = list[NodeSummary](), list[NodeSummary]()
    async for some in in_batches(index):
        for entry in some:
            if text in entry.words or other in entry.words:
                (exact if whole[0] in entry.words or whole[1] in entry.words else partial).append(entry.tile)
    found = exact or partial
    nodes = sorted(found[:MAX_NODES_FOUND], key=lambda tile: (natural_order(tile.name), tile.mac or ""))
    return SearchResult(nodes, len(found), await _racks_for(text, rows, topology))


def _other_spelling(text: str) -> str:
    """As the index has a MAC or an IPv6 address."""
    with suppress(ValueError):
        return str(Ip.parse(text))
    with suppress(ValueError):
        return parse_mac(text).replace(":", "")
    return (re.sub(r"\W", "", text) or text) if _PART_OF_A_MAC.fullmatch(text) else text


async def _racks_for(text: str, rows: Mapping[str, RackSummary], topology: Topology) -> list[str]:
    name = text.removeprefix("rack ")
    racks = [topology.rack_named(name), topology.rack_of_switch(name)]
    with suppress(ValueError):
        network = topology.network_at(Ip.parse(text))
        racks.append(topology.rack_of(network) if network else None)
    found = [rack.id for rack in racks if rack]
    async for some in in_batches(list(rows.values())):
        found += [
            row.rack
            for row in some
            if (name in row.rack.lower() and row.rack != NO_RACK)
            or any(relay.address == text for relay in row.relays)
        ]
    return list(dict.fromkeys(found))[:MAX_RACKS_FOUND]
