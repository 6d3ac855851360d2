"""ISC dhcpd's leases and host blocks. A lease file has both, if hosts were added through OMAPI."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from booter.tools.importing.reading import IPV6, NO_ADDRESS, NO_MAC, NOT_ETHERNET, Lease, Reading, shown

MAX_DEPTH = 100

# A comment, a string, a mark, or a run of bare words. Even an open string matches, so time stays linear.
_TOKEN = re.compile(r'#[^\n]*|"[^"\\]*(?:\\.[^"\\]*)*"?|[{};]|[^\s{};"#][^\n{};"#]*', re.DOTALL)
_OCTAL_OR_ESCAPE = re.compile(r"\\(?:([0-3][0-7]{2})|(.))", re.DOTALL)


class Statement(NamedTuple):
    line: int
    words: list[str]


class Block(NamedTuple):
    """The words before a pair of braces, and the statements directly inside them."""

    line: int
    words: list[str]
    statements: list[Statement]


def blocks(text: str, reading: Reading) -> Iterator[Block]:
    """Yields each block as it ends, at any depth. The last is the file itself, which has no words."""
    stack, words = [Block(1, [], [])], list[str]()
    line, counted = 1, 0

    def line_at(position: int) -> int:
        nonlocal line, counted
        line, counted = line + text.count("\n", counted, position), position
        return line

    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == ";":
            if words:
                stack[-1].statements.append(Statement(line, words))
                words = []
        elif token == "{":
            if len(stack) > MAX_DEPTH:
                reading.fault(line, f"blocks are nested more than {MAX_DEPTH} deep; is a }} missing?")
                return
            stack.append(Block(line if words else line_at(match.start()), words, []))
            words = []
        elif token == "}":
            if words and stack[-1].words[-1:] != ["="]:  # An option's definition has a list in braces.
                reading.fault(line, "this statement lacks its ;")
            words = []
            if stack[1:]:
                yield stack.pop()
            else:
                reading.fault(line_at(match.start()), "this } closes no block")
        elif token[0] != "#":
            if not words:
                line_at(match.start())
            words += [token] if token[0] == '"' else token.replace(",", " ").split()
    if words or stack[1:]:
        reading.fault(
            line if words else stack[-1].line,
            'the file ends before this does: a ;, } or " is missing, or the file was copied while it grew',
        )
    yield stack[0]


def unquoted(word: str) -> str:
    if not word.startswith('"'):
        return word
    return _OCTAL_OR_ESCAPE.sub(lambda escape: escape[2] or chr(int(escape[1], 8)), word[1:-1])


SIGN = re.compile(
    r"^[ \t]*(?:(?:lease|host|subnet6?|shared-network|group|class|ia[_-][np][ad])\b[^\n{#,;]{0,300}"
    r'(?:#[^\n]*)?\s{0,200}\{|authoring-byte-order |include[ \t]+")',
    re.MULTILINE | re.IGNORECASE,
)

_DATE = re.compile(r"\d (\d{4})/(\d\d?)/(\d\d?) (\d\d?):(\d\d?):(\d\d?)", re.ASCII)
_TWO_WORD_KEYS = ("option", "supersede", "binding")

_Facts = dict[str, list[str]]


def read(text: str, reading: Reading) -> None:
    leases: dict[str, Lease | str | None] = {}  # by address; text says why it is left out
    lines: dict[str, int] = {}
    dynamic: dict[str, Block] = {}
    for block in blocks(text, reading):
        kind = block.words[0].lower() if block.words else ""
        name = " ".join(block.words[1:])
        if kind == "lease":
            leases[name], lines[name] = _lease(block, reading), block.line
            continue
        for line, words in block.statements:
            if words[0].lower() == "include":
                reading.not_followed(line, " ".join(words))
        if kind == "host" and {"dynamic", "deleted"} & _facts(block).keys():
            dynamic[name] = block  # The file is a log, so the last one counts.
        elif kind == "host":
            _host(block, reading)
        elif kind.replace("-", "_") in ("ia_na", "ia_ta", "ia_pd"):
            reading.leave_out(IPV6, block.line)
    for block in dynamic.values():
        if "deleted" not in _facts(block):
            _host(block, reading)
    for name, lease in leases.items():
        if isinstance(lease, str):
            reading.leave_out(lease, lines[name])
    reading.add_leases([lease for lease in leases.values() if isinstance(lease, Lease)])


def _facts(block: Block) -> _Facts:
    facts = {}
    for _, words in block.statements:
        if (key := words[0].lower()) in _TWO_WORD_KEYS and words[1:]:
            facts[words[1].lower()] = words[2:]
        else:
            facts[key] = words[1:]
    return facts


def _lease(block: Block, reading: Reading) -> Lease | str | None:
    facts = _facts(block)
    if "state" not in facts:
        reading.fault(block.line, "this lease has no binding state; is the file dhcpd's own?")
        return None
    if " ".join(facts["state"]).lower() != "active":
        return "leases that are not active"
    if (mac := _ethernet(facts)) is None:
        return NOT_ETHERNET
    time = " ".join(facts.get("cltt") or facts.get("starts") or ["epoch 0"])
    try:
        rank = _seconds(time)
    except ValueError:
        reading.fault(block.line, f"the time of this lease, {shown(time)}, is not as dhcpd writes it")
        return None
    return Lease(block.line, mac, " ".join(block.words[1:]), _text(facts, "client-hostname"), rank)


def _host(block: Block, reading: Reading) -> None:
    facts = _facts(block)
    mac, addresses = _ethernet(facts), facts.get("fixed-address")
    if mac and " " in mac:
        reading.fault(block.line, f"{shown(mac)} is not one MAC; is a ; missing?")
    elif not addresses:
        reading.leave_out(IPV6 if "fixed-address6" in facts else NO_ADDRESS, block.line)
    elif mac is None:
        reading.leave_out(NO_MAC, block.line)
    else:
        hostname = _text(facts, "host-name") or unquoted(" ".join(block.words[1:]))
        for address in addresses:
            if address[0].isalpha():
                reading.fault(
                    block.line, f"{shown(address)} is a name, and none is looked up; write its address"
                )
            else:
                reading.add_reservation(block.line, mac, address, hostname)


def _ethernet(facts: _Facts) -> str | None:
    kind, *address = facts.get("hardware") or [""]
    return " ".join(address) if kind.lower() == "ethernet" else None


def _text(facts: _Facts, key: str) -> str | None:
    """Returns a statement's one value, or None if it is absent or an expression."""
    words = [word for word in facts.get(key, ()) if word != "="]
    return unquoted(words[0]) if len(words) == 1 else None


def _seconds(time: str) -> float:
    """Reads a time in either form of dhcpd.leases(5), which db-time-format chooses between."""
    if date := _DATE.fullmatch(time):
        year, month, day, hour, minute, second = map(int, date.groups())
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    return int(time.removeprefix("epoch "))
