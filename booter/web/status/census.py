"""One look at the whole site, taken in turns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Raw, Struct

from booter.inventory.protocol import Inventory
from booter.journal.journal import Journal
from booter.model.addresses import Mac
from booter.model.node import vacancy
from booter.turns import in_turns
from booter.web.status.holdings import Held, Holdings
from booter.web.status.installs import Pending, pending_of
from booter.web.status.overview import encode_overview
from booter.web.status.problems import find_problems
from booter.web.status.rows import Row, make_rows
from booter.web.status.search import Indexed, indexed
from booter.web.status.tiles import Tile, tile_of
from booter.web.status.verdicts import Verdicts
from booter.web.views import ALLOCATED, DEFERRED, node_document


class Census(Struct, frozen=True):
    at: float  # when it was begun, in Unix time
    rows: Mapping[str, Row]  # by the rack's key
    index: Sequence[Indexed]
    overview: Raw


async def take_census(
    inventory: Inventory, journal: Journal, holdings: Holdings, verdicts: Verdicts
) -> Census:
    at, listing = journal.clock(), await holdings.current()
    macs = await _every_mac(inventory, journal, listing.held)
    await verdicts.catch_up(macs)
    tiles: dict[str, list[Tile]] = defaultdict(list)
    pending: dict[str, list[Pending]] = defaultdict(list)
    index = []
    async for some in in_turns(macs):
        for mac in some:
            node = node_document(inventory, journal, mac, list(listing.held.get(mac) or holdings.of(mac)))
            tile = tile_of(node, journal.progress(mac), verdicts.findings.get(mac), at)
            index.append(indexed(tile, inventory.site.macs_of(mac), node["addresses"]))
            if tile.stage not in (ALLOCATED, DEFERRED):  # those are not meant to boot
                tiles[tile.rack.lower()].append(tile)
                if prospect := pending_of(node):
                    pending[tile.rack.lower()].append(prospect)
    rows = await make_rows(tiles, pending, listing.usage, inventory, journal)
    listed = list(rows.values())
    problems, problem_count = await find_problems(listed, verdicts.findings, inventory, journal)
    overview = await encode_overview(listed, problems, problem_count, journal)
    return Census(at, rows, index, overview)


async def _every_mac(inventory: Inventory, journal: Journal, held: Held) -> list[Mac]:
    site, macs = inventory.site, dict.fromkeys(held)
    async for some in in_turns(list(site.roll.nodes.values())):
        for node in some:
            if site.roll.is_declared(node.mac) or vacancy(node.hostname) in site.nodes:
                macs[node.mac] = None
    return list(macs | dict.fromkeys(journal.strangers()))
