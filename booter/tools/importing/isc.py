"""ISC dhcpd's leases and host blocks. A lease file has both, if hosts were added through OMAPI."""

import re
from datetime import UTC, datetime

from booter.tools.importing.isc_syntax import Block, blocks, unquoted
from booter.tools.importing.reading import IPV6, NO_ADDRESS, NO_MAC, NOT_ETHERNET, Lease, Reading, shown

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
        kind, name = block.words[0].lower() if block.words else "", " ".join(block.words[1:])
        if kind == "lease":
            leases[name], lines[name] = _lease(block, reading), block.line
            continue
        for line, words in block.statements:
            if words[0].lower() == "include":
                reading.not_followed(line, " ".join(words))
        if kind == "host" and {"dynamic", "deleted"} & _facts(block).keys():
            dynamic[name] = block  # the file is a log, so the last one counts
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
    reading.add_leases([each for each in leases.values() if isinstance(each, Lease)])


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
    """None also if it is an expression."""
    words = [word for word in facts.get(key, ()) if word != "="]
    return unquoted(words[0]) if len(words) == 1 else None


def _seconds(time: str) -> float:
    """dhcpd.leases(5) has two forms, which db-time-format chooses between."""
    if date := _DATE.fullmatch(time):
        year, month, day, hour, minute, second = map(int, date.groups())
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    return int(time.removeprefix("epoch "))
