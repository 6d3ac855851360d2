"""What a batch of writes leaves in the store."""

from collections.abc import Iterable, Sequence

from booter.inventory.local.rows import Record, Row, Stored, Write
from booter.model.addresses import Ip


def result_of(changes: Sequence[Write]) -> Stored:
    rows = {new.ip: new for change in changes for _, new in change.swaps}
    records = {(type(new), new.key): new for change in changes for _, new in change.records}
    return Stored(list(rows.values()), list(records.values()))


def latest_of(changes: Iterable[Stored]) -> Stored:
    """Folds several changes, the oldest first, into one."""
    rows: dict[Ip, Row] = {}
    records: dict[tuple[type, str], Record] = {}
    for change in changes:
        rows |= {row.ip: row for row in change.rows}
        records |= {(type(record), record.key): record for record in change.records}
    return Stored(list(rows.values()), list(records.values()))
