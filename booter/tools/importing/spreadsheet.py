"""A table of MACs, addresses and hostnames, as a spreadsheet saves it or a person types it."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile

from booter.tools.importing.columns import LIKE_IP, Columns, Row, find_columns, has_data, is_header
from booter.tools.importing.reading import Reading, Unreadable, shown

DELIMITERS = ",;\t| "
SAMPLE_ROWS = 200
SAMPLE_CHARACTERS = 1 << 16

_NO_ENTRY = "rows with neither a MAC nor an address"
# What keeps a spreadsheet from taking text for a number: ="..." or a leading apostrophe.
_AS_TEXT = re.compile(r"=\"(.*)\"|'([^']*)'?")
_AS_NUMBER = re.compile(r"\d([.,]\d+)?[eE][+]\d+|\d{1,11}|\d+[.,]0+|\d{1,3}([,.]\d{3}){3}")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff"))  # they come along with pasted text


def read(text: str, reading: Reading) -> None:
    start = text[:SAMPLE_CHARACTERS]
    rows = _rows(text, max(DELIMITERS, key=lambda delimiter: _fit(start, delimiter)))
    sample = list(islice(rows, SAMPLE_ROWS))
    above = list(takewhile(lambda row: not has_data(row[1]), sample))
    header = next((row for row in reversed(above) if is_header(row[1])), None)
    if header is None and len(above) == len(sample):
        raise Unreadable("it is in no format that booter knows, and no row has a MAC or an address")
    columns = find_columns(header, sample)
    if columns.hostname is None:
        reading.remark("no names are taken, since no column is headed 'hostname'")
    first = header[0] + 1 if header else sample[len(above)][0]
    for line, cells in chain(sample, rows):
        if header and cells == header[1]:
            continue
        if cells[0].startswith("#") and (0 in columns or not has_data(cells)):  # else it may be "#17"
            reading.leave_out("rows that start with #", line)
        elif line < first:
            reading.leave_out(_NO_ENTRY, line)
        else:
            _take(line, cells, columns, reading)


def _fit(start: str, delimiter: str) -> int:
    """How many rows it splits into cells that make sense."""
    fitting = 0
    with suppress(Unreadable):
        for _, cells in islice(_rows(start, delimiter), SAMPLE_ROWS):
            fitting += len(cells) > 1 and (has_data(cells) or (delimiter != " " and is_header(cells)))
    return fitting


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """Those that are not blank, each with the line that it starts on."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            if any(plain := list(map(_plain, cells))):
                yield line, plain
            line = reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(f"line {line}: {error}; is a quote left open?") from error


def _plain(cell: str) -> str:
    cell = (cell if cell.isascii() else cell.translate(_INVISIBLE)).strip()
    return as_text[1] or as_text[2] or "" if (as_text := _AS_TEXT.fullmatch(cell)) else cell


def _take(line: int, cells: list[str], columns: Columns, reading: Reading) -> None:
    mac, ip, hostname = (cells[at] if at is not None and at < len(cells) else "" for at in columns)
    if any("\n" in cell and _hides_a_row(cell) for cell in cells):
        reading.fault(line, "a quote is left open, so the rows below are read as one cell; close it")
    elif not ((mac and ip) or has_data(cells)):
        reading.leave_out(_NO_ENTRY, line)
    elif not (mac and ip):
        reading.fault(line, f"it has no {'address' if mac else 'MAC'}; fill that in, or remove the row")
    elif _AS_NUMBER.fullmatch(mac):
        reading.fault(
            line,
            f"{shown(mac)} is no MAC: a spreadsheet has taken it for a number and lost digits; "
            "format the column as text, and enter the MACs again",
        )
    else:
        reading.add_reservation(line, mac, ip.partition("/")[0] if LIKE_IP.fullmatch(ip) else ip, hostname)


def _hides_a_row(cell: str) -> bool:
    """A note may have several lines, but hardly one with both an address and a MAC."""
    return any(
        sum(has_data([part.strip(' "')]) for part in re.split(r"[,;\t|]", line)) > 1
        for line in cell.split("\n")[1:]
    )
