"""Reads [[rack_runs]], which describe many similar racks at once."""

import operator
import re
from typing import Any

from booter.config import values
from booter.config.includes import Document, Merger
from booter.config.parsing import MAX_FILE_BYTES
from booter.config.table import Faults, Origin, lone_key
from booter.model.nic_tag import parse_rack_id

MAX_RACKS = 10_000

_SPAN = re.compile(r"([\w-]*?)(\d{1,9}) *\.\. *(?:\1)?(\d{1,9})", re.ASCII | re.IGNORECASE)
_STEP = re.compile(r"([-+*/%]) *(\d{1,9}) *", re.ASCII)
_PLACEHOLDER = re.compile(rf"(?<!\$)\{{(?:rack|n *(?P<steps>(?:{_STEP.pattern}){{0,8}}))\}}", re.I | re.A)
_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
}


def expand_runs(document: Document, faults: Faults) -> None:
    """Adds to `document` the [racks] and [networks] tables that each run stands for."""
    merger, count, size = Merger(document, faults), 0, 0
    for run in lone_key(document, "rack_runs", faults).tables("rack_runs"):
        if "racks" not in run:
            run.fault("racks", 'missing; add a line such as racks = "101..140"')
        rack_ids = [rack_id for span in run.each("racks", _rack_ids) for rack_id in span]
        networks, keys = run.mapping("networks"), run.unread()
        count, size = count + len(rack_ids), size + len(rack_ids) * len(repr([networks, keys]))
        if count > MAX_RACKS or size > MAX_FILE_BYTES:
            run.fault("racks", f"past the limit of {MAX_RACKS} racks and {MAX_FILE_BYTES >> 20} MiB in runs")
            return
        origin = Origin(faults.origin_of(run.path).file, run.path)
        for rack_id in rack_ids:
            own = {f"{purpose.strip()}_rack_{rack_id}": network for purpose, network in networks.items()}
            try:
                tables = _filled({"racks": {rack_id: keys}, "networks": own}, rack_id)
            except ValueError as error:
                faults.add(run.path, str(error))
                break
            merger.fill_in({"racks": {}, "networks": {}}, Origin(origin.file))
            merger.fill_in(tables, origin)


def _rack_ids(value: Any) -> list[str]:
    text = values.name(value)
    if ".." not in text:
        return [parse_rack_id(text)]
    if (span := _SPAN.fullmatch(text)) is None or not 0 <= int(span[3]) - int(span[2]) < MAX_RACKS:
        raise ValueError(f'expected up to {MAX_RACKS} rising ids, such as "101..140" or "r01..r40"')
    return [f"{span[1]}{number:0{len(span[2])}}" for number in range(int(span[2]), int(span[3]) + 1)]


def _filled(value: Any, rack_id: str) -> Any:
    if isinstance(value, dict):
        return {_filled(key, rack_id): _filled(item, rack_id) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, rack_id) for item in value]
    if not isinstance(value, str):
        return value
    text = _PLACEHOLDER.sub(lambda match: _value_of(match, rack_id), value)
    # TOML has no way to write a sum as a number, which vlan_id must be.
    is_number = (whole := _PLACEHOLDER.fullmatch(value)) and whole["steps"] is not None
    return int(text) if is_number else text


def _value_of(placeholder: re.Match[str], rack_id: str) -> str:
    if placeholder["steps"] is None:
        return rack_id
    if (digits := re.search(r"[0-9]{1,9}$", rack_id)) is None:
        raise ValueError("{n} needs ids that end in a number, and one of racks does not")
    number = int(digits[0])
    try:
        for sign, operand in _STEP.findall(placeholder["steps"]):
            number = _OPERATORS[sign](number, int(operand))
    except ZeroDivisionError:
        raise ValueError("a sum with {n} divides by zero") from None
    return str(number)
