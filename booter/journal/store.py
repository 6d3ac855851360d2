"""The journal in SQLite.

A batch goes in as one JSON value. With a statement for each row, this thread would take the
interpreter's lock from the DHCP loop as many times.
"""

import sqlite3
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec import Struct

from booter.journal.progress import Heard, Progress
from booter.model.refusal import BooterError
from booter.sqlite import Database

JOURNAL_NAME = "journal.db"
MAX_STEPS = 48  # for each subject: a node's MAC, or a relay in a rack

MIGRATIONS = [
    [
        """CREATE TABLE subjects (
            subject TEXT PRIMARY KEY NOT NULL, is_served INTEGER NOT NULL, latest TEXT NOT NULL
        ) WITHOUT ROWID""",
        """CREATE TABLE steps (
            subject TEXT NOT NULL, since INTEGER NOT NULL, digest INTEGER NOT NULL,
            first REAL NOT NULL, last REAL NOT NULL, count INTEGER NOT NULL, facts TEXT NOT NULL,
            UNIQUE (subject, since, digest)
        )""",
    ],
]


class JournalUnavailable(BooterError):
    pass


class StepRow(Struct, array_like=True, gc=False):
    """The same facts, `count` times within one stage of a node, which began at `since`."""

    subject: str
    since: int  # microseconds: a whole number comes through JSON and SQL unchanged
    digest: int  # of the facts, or of the kind of an incidental event
    first: float
    last: float
    count: int
    facts: str  # a JSON object


class SubjectRow(Struct, array_like=True, gc=False):
    subject: str
    is_served: bool
    latest: Progress | Heard


class Batch(Struct):
    """What one head node passes on to the others."""

    subjects: list[SubjectRow]
    steps: list[StepRow]


def _each_row(columns: int) -> str:
    values = ", ".join(f"json_extract(value, '$[{index}]')" for index in range(columns))
    return f"SELECT {values} FROM json_each(?) WHERE true"


_NAMED = "subject IN (SELECT value FROM json_each(?))"
_PUT_SUBJECTS = f"REPLACE INTO subjects {_each_row(3)}"
_ADD_STEPS = f"""INSERT INTO steps {_each_row(7)} ON CONFLICT (subject, since, digest)
    DO UPDATE SET last = excluded.last, count = count + excluded.count, facts = excluded.facts"""
_TRIM = f"""DELETE FROM steps WHERE rowid IN (SELECT id FROM (
    SELECT rowid AS id, row_number() OVER (PARTITION BY subject ORDER BY last DESC) AS age
    FROM steps WHERE {_NAMED}) WHERE age > {MAX_STEPS})"""
_SUBJECTS = "SELECT json_group_array(json_array(subject, is_served, json(latest))) FROM subjects"


class Store:
    """Its coroutines raise JournalUnavailable."""

    def __init__(self, state_dir: Path, *, read_only: bool = False) -> None:
        self._database = Database(
            state_dir / JOURNAL_NAME, MIGRATIONS, JournalUnavailable, read_only=read_only, durable=False
        )

    async def subjects(self) -> list[SubjectRow]:
        def read(connection: sqlite3.Connection) -> list[SubjectRow]:
            (text,) = connection.execute(_SUBJECTS).fetchone()
            return msgspec.json.decode(text, type=list[SubjectRow], strict=False)

        return await self._database.transact(read)

    async def steps(self, subjects: Collection[str]) -> list[StepRow]:
        def read(connection: sqlite3.Connection) -> list[StepRow]:
            rows = connection.execute(f"SELECT * FROM steps WHERE {_NAMED}", (_json(list(subjects)),))
            return [StepRow(*row) for row in rows]

        return await self._database.transact(read)

    async def write(self, gone: Collection[str], subjects: list[SubjectRow], steps: list[StepRow]) -> None:
        deleted, touched = _json(list(gone)), _json([each.subject for each in subjects])
        statements = (
            (f"DELETE FROM subjects WHERE {_NAMED}", deleted),
            (f"DELETE FROM steps WHERE {_NAMED}", deleted),
            (_PUT_SUBJECTS, _json(subjects)),
            (_ADD_STEPS, _json(steps)),
            (_TRIM, touched),
        )
        await self._database.transact(
            lambda connection: [connection.execute(sql, (rows,)).rowcount for sql, rows in statements]
        )

    async def close(self) -> None:
        await self._database.close()


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
