"""Which of a spreadsheet's columns hold the MAC, the address and the hostname."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from booter.tools.importing.reading import Unreadable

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
    return any(LIKE_MAC.fullmatch(cell) or LIKE_IP.fullmatch(cell) for cell in cells)


def is_header(cells: Sequence[str]) -> bool:
    is_named = any(_headed(cells, what) for what in _HEADINGS)
    return is_named and sum(map(bool, cells)) > 1 and not has_data(cells)


def find_columns(header: Row | None, sample: Sequence[Row]) -> Columns:
    """By their headings, else by what they hold. A doubt is the operator's to settle."""
    line, headings = header or (sample[0][0], [])
    values: dict[int, list[str]] = {}
    for _, cells in sample:
        for index, cell in enumerate(cells if has_data(cells) else ()):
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
        doubt = (
            f"columns {' and '.join(str(at + 1) for at in sorted(found)[:9])} may each"
            if found
            else "no column seems to"
        )
        raise Unreadable(f"line {line}: {doubt} hold the {what}; give just one the heading {what!r}")

    mac = only("mac", _headed(headings, "mac") or mostly(LIKE_MAC))
    ip = only("ip", [at for at in _headed(headings, "ip") if at != mac] or mostly(LIKE_IP))
    names = _headed(headings, "hostname")
    if not headings:
        names = [at for at in mostly(_LIKE_NAME) if at not in (mac, ip)]
        if names[1:]:  # a column whose values repeat is a rack or a role
            names = [at for at in names if len(set(values[at])) == len(values[at])] or names
    return Columns(mac, ip, only("hostname", names) if names else None)


def _headed(cells: Sequence[str], what: str) -> list[int]:
    plain = [re.sub(r"\([^()]*\)|[\W_]", "", cell.lower()) for cell in cells]
    for heading in _HEADINGS[what]:
        if found := [index for index, cell in enumerate(plain) if cell and re.fullmatch(heading, cell)]:
            return found
    return []
