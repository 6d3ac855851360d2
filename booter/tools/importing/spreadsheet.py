"""A table of MACs, addresses and hostnames, as a spreadsheet saves it or a person types it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, takewhile
from typing import NamedTuple

from booter.tools.importing.reading import Reading, Unreadable, shown

# Loose, so that a faulty value still tells its column, and is then reported by its line.
LIKE_MAC = re.compile(
    r"[0-9a-f]{1,2}([ :.-][0-9a-f]{1,2}){5}|[0-9a-f]{4}([ :.-]?[0-9a-f]{4}){2}|[0-9a-f]{6}[:-][0-9a-f]{6}"
    r"|\d([.,]\d+)?e\+\d+",
    re.IGNORECASE,
)
LIKE_IP = re.compile(r"\d{1,3}(\.\d{1,3}){3}(/\d\d?)?")

_LIKE_NAME = re.compile(r"(?=.*[a-z])\w[\w.-]*", re.IGNORECASE | re.ASCII)
_ADDRESS = "(addr|address|addresses|adresse)?"
# For each column, its headings in lower case and without punctuation: the surest first.
_HEADINGS = {
    "mac": (f"mac{_ADDRESS}", f"(hw|hardware|ether|ethernet|physical|ethernetmac|bootmac|pxemac){_ADDRESS}"),
    "ip": (f"ip(v4)?{_ADDRESS}", f"(fixed|static|reserved|assigned|admin)?(ip)?{_ADDRESS}"),
    "hostname": (
        "hostname",
        "host|fqdn|(dns|node|server|machine|computer|device|client|system)name",
        "name",
        "node|server|machine|computer|device",
    ),
}

Row = tuple[int, list[str]]  # its line, and its cells


class Columns(NamedTuple):
    mac: int
    ip: int
    hostname: int | None


def has_data(cells: Sequence[str]) -> bool:
    """Whether some cell looks like a MAC or an address."""
    return any(LIKE_MAC.fullmatch(cell) or LIKE_IP.fullmatch(cell) for cell in cells)


def is_header(cells: Sequence[str]) -> bool:
    is_named = any(_headed(cells, what) for what in _HEADINGS)
    return is_named and sum(map(bool, cells)) > 1 and not has_data(cells)


def find_columns(header: Row | None, sample: Sequence[Row]) -> Columns:
    """Finds the columns by their headings, or else by what they hold. In doubt, it raises Unreadable."""
    line, headings = header or (sample[0][0], [])
    values: dict[int, list[str]] = {}
    for _, cells in sample:
        if not has_data(cells):
            continue
        for index, cell in enumerate(cells):
            if cell:
                values.setdefault(index, []).append(cell)

    def mostly(pattern: re.Pattern[str]) -> list[int]:
        return [
            at
            for at, cells in values.items()
            if 2 * sum(map(bool, map(pattern.fullmatch, cells))) >= len(cells)
        ]

    def only(what: str, found: list[int]) -> int:
        if len(found) == 1:
            return found[0]
        numbers = " and ".join(str(at + 1) for at in sorted(found)[:9])
        doubt = f"columns {numbers} may each" if found else "no column seems to"
        raise Unreadable(f"line {line}: {doubt} hold the {what}; give just one the heading {what!r}")

    mac = only("mac", _headed(headings, "mac") or mostly(LIKE_MAC))
    ip = only("ip", [at for at in _headed(headings, "ip") if at != mac] or mostly(LIKE_IP))
    names = _headed(headings, "hostname")
    if not headings:
        names = [at for at in mostly(_LIKE_NAME) if at not in (mac, ip)]
        if names[1:]:  # A column whose values repeat is a rack or a role.
            names = [at for at in names if len(set(values[at])) == len(values[at])] or names
    return Columns(mac, ip, only("hostname", names) if names else None)


def _headed(cells: Sequence[str], what: str) -> list[int]:
    plain = [re.sub(r"\([^()]*\)|[\W_]", "", cell.lower()) for cell in cells]
    for heading in _HEADINGS[what]:
        if found := [index for index, cell in enumerate(plain) if cell and re.fullmatch(heading, cell)]:
            return found
    return []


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
        if cells[0].startswith("#") and (0 in columns or not has_data(cells)):  # Otherwise it may be "#17".
            reading.leave_out("rows that start with #", line)
        elif line < first:
            reading.leave_out(_NO_ENTRY, line)
        else:
            _take(line, cells, columns, reading)


def _fit(start: str, delimiter: str) -> int:
    """Counts the rows that a delimiter splits into cells that make sense."""
    fitting = 0
    with suppress(Unreadable):
        for _, cells in islice(_rows(start, delimiter), SAMPLE_ROWS):
            fitting += len(cells) > 1 and (has_data(cells) or (delimiter != " " and is_header(cells)))
    return fitting


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """Yields the rows that are not blank, each with the line that it starts on."""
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
    if as_text := _AS_TEXT.fullmatch(cell):
        return as_text[1] or as_text[2] or ""
    return cell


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
    """Whether a cell has swallowed a row. A note may have lines, but hardly one with an address and a MAC."""
    return any(
        sum(has_data([part.strip(' "')]) for part in re.split(r"[,;\t|]", line)) > 1
        for line in cell.split("\n")[1:]
    )
