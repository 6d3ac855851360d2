"""The statements that read and change addresses, NICs and machines."""

import asyncio
import secrets
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from booter.inventory.local.contents import Contents, PlainRow
from booter.inventory.local.rows import OWNED, Nic, Row, Stored, Write
from booter.inventory.local.shared_ledger import Commit
from booter.inventory.protocol import InventoryUnavailable
from booter.model.addresses import Ip
from booter.postgres.heads import HEADS, Head
from booter.postgres.link import BULK_PATIENCE_SECONDS, BYTES_PER_SECOND, PATIENCE_SECONDS, Link
from booter.postgres.schema import LATEST, version_of

T = TypeVar("T")

_OWNED = ", ".join(f"'{kind}'" for kind in sorted(OWNED))
_RECORDS = "(SELECT '[' || coalesce(string_agg(state, ','), '') || ']' FROM booter_records WHERE part = '{}')"
# Each is one statement, and so sees one moment.
_EVERYTHING = f"""SELECT version, {HEADS},
    '{{"addresses":' || (SELECT coalesce(json_agg(a), '[]') FROM booter_addresses a)
        || ',"nics":' || {_RECORDS.format("nics")} || ',"machines":' || {_RECORDS.format("machines")} || '}}',
    (SELECT coalesce(json_object_agg(address, version), '{{}}')::text FROM booter_addresses
        WHERE kind NOT IN ({_OWNED}) AND version > (SELECT coalesce(min(confirmed), 0) FROM booter_heads))
    FROM booter_state"""
_SINCE = f"""SELECT version, {HEADS},
    schema = {LATEST}
        AND version - %(known)s = (SELECT count(*) FROM booter_changes WHERE version > %(known)s),
    (SELECT coalesce(json_agg(json_build_array(version, body::json) ORDER BY version), '[]')::text
        FROM booter_changes WHERE version > %(known)s AND author <> %(author)s)
    FROM booter_state"""
_COMMIT = f"""SELECT booter_commit({LATEST}, %(author)s, %(known)s, string_to_array(%(keys)s, ' '), %(body)s,
    %(believed)s::jsonb, %(records)s::jsonb)"""
_HEADS = f"SELECT {HEADS}"


class _Body(Contents, frozen=True):
    seen: list[PlainRow]


class Reading(Struct, frozen=True):
    version: int
    heads: list[Head]
    commits: list[Commit]
    unowned: dict[Ip, int]  # the addresses in them that have no owner, with the version that says so


class Tables:
    """For one connection. A commit that the last one sent may yet land, and is then another author's."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._author = secrets.token_hex(8)

    async def everything(self) -> Reading:
        ((version, heads, contents, unowned),) = await self._link.run(
            _EVERYTHING, None, BULK_PATIENCE_SECONDS
        )

        def read() -> Reading:
            versions = msgspec.json.decode(unowned, type=dict[str, int])
            return Reading(
                version,
                msgspec.json.decode(heads, type=list[Head]),
                [Commit(msgspec.json.decode(contents, type=Contents).stored())],
                {Ip.parse(address): each for address, each in versions.items()},
            )

        return await asyncio.to_thread(self._checked, read)

    async def since(self, known: int) -> Reading | None:
        """None if the changes no longer reach back that far."""
        values = {"known": known, "author": self._author}
        ((version, heads, is_whole, bodies),) = await self._link.run(_SINCE, values)

        def read() -> Reading:
            commits, unowned = [], dict[Ip, int]()
            for each, body in msgspec.json.decode(bodies, type=list[tuple[int, _Body]]):
                commits.append(Commit(changed := body.stored(), [row.row() for row in body.seen]))
                unowned |= {row.ip: each for row in changed.rows if row.kind not in OWNED}
            return Reading(version, msgspec.json.decode(heads, type=list[Head]), commits, unowned)

        return self._checked(read) if is_whole else None

    async def commit(self, known: int, changes: Sequence[Write], seen: Collection[Row]) -> int | None:
        """The new version, or None if another author has changed some of this since `known`."""
        stored, believed = result_of(changes), [old for each in changes for old, _ in each.swaps if old]
        contents, before = Contents.of(stored), list(map(PlainRow.of, believed))
        keys = {key for row in (*contents.addresses, *before) for key in (row.address, row.mac) if key}
        body = _json(
            _Body(contents.addresses, contents.nics, contents.machines, list(map(PlainRow.of, seen)))
        )
        records = [
            {
                "part": "nics" if isinstance(each, Nic) else "machines",
                "mac": each.mac,
                "state": None if each.is_blank else _json(each),
            }
            for each in stored.records
        ]
        values = {
            "author": self._author,
            "known": known,
            "keys": " ".join(keys | {each.mac for each in stored.records}),
            "body": body,
            "believed": _json(before),
            "records": _json(records),
        }
        ((version,),) = await self._link.run(
            _COMMIT, values, PATIENCE_SECONDS + len(body) // BYTES_PER_SECOND
        )
        return None if version is None else int(version)

    async def save_renewals(self, rows: Collection[Row]) -> None:
        ((version,),) = await self._link.run("SELECT version FROM booter_state")
        await self.commit(version, [], rows)  # it has no keys, so it is never behind

    async def heads(self) -> list[Head]:
        ((heads,),) = await self._link.run(_HEADS)
        return self._checked(lambda: msgspec.json.decode(heads, type=list[Head]))

    def _checked(self, read: Callable[[], T]) -> T:
        try:
            return read()
        except (ValueError, msgspec.MsgspecError) as error:
            raise InventoryUnavailable(
                f"{self._link.where} has a row that booter cannot read: {error}"
            ) from error


async def read_only(url: str) -> Stored:
    """As the database stands. It is not set up, migrated or told of this reader."""
    link = Link(url)
    try:
        await link.connect()
        return (await Tables(link).everything()).commits[0].changed if await version_of(link) else Stored()
    finally:
        await link.close()


def result_of(changes: Sequence[Write]) -> Stored:
    rows = {new.ip: new for change in changes for _, new in change.swaps}
    records = {(type(new), new.mac): new for change in changes for _, new in change.records}
    return Stored(list(rows.values()), list(records.values()))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
