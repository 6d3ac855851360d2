"""The document that every viewer polls: the whole site, without its nodes."""

import heapq
from collections import Counter
from collections.abc import Sequence

import msgspec

from booter.journal.journal import Journal
from booter.turns import in_turns
from booter.web.status.problems import Problem
from booter.web.status.rows import Pool, Row
from booter.web.status.silence import Silence, silences_in

MAX_POOLS = 6
MAX_SILENCES = 8


def rack_summary(row: Row) -> dict[str, object]:
    pool = next(iter(row.pools), None)
    return {
        "rack": row.rack,
        "counts": row.counts,
        "heard": row.heard,
        "installs": row.installs,
        "pool": pool and {"used": pool.used, "free": pool.free},
    }


async def encode_overview(
    rows: Sequence[Row], problems: Sequence[Problem], problem_count: int, journal: Journal
) -> msgspec.Raw:
    now, racks, totals = journal.clock(), [], Counter[str]()
    pools, silences = list[Pool](), list[Silence]()
    async for some in in_turns(rows):
        for row in some:
            own = silences_in(row, now)
            racks.append(rack_summary(row) | {"is_suspect": any(each.is_suspect for each in own)})
            totals.update(row.counts)
            pools += row.pools
            silences += own
    document = {
        "totals": totals,
        "problems": problems,
        "problem_count": problem_count,
        "refusals": journal.refusals,
        "pools": heapq.nlargest(MAX_POOLS, pools, key=lambda each: each.share_used),
        "pool_count": len(pools),
        "silences": heapq.nlargest(
            MAX_SILENCES, silences, key=lambda each: (each.is_suspect, each.heard or 0)
        ),
        "silence_count": len(silences),
        "racks": racks,
    }
    return msgspec.Raw(msgspec.json.encode(document))
