"""Rules that can never give a rack. These are the common slips; not every such rule is found."""

import re
from collections.abc import Iterator
from contextlib import suppress

from booter.model.nic_tag import admin_tag
from booter.model.rules import RACK_GROUP, Expression, Rule
from booter.model.site import Site

# What is left of an expression without these is text that it asks for, letter by letter.
_SYNTAX = re.compile(
    r"\\[xpP]\{[^}]*\}|\\x..|\\[pP].|\\\w|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\{\d+(?:,\d*)?\}"
    r"|\(\?P?<\w+>|\(\?[a-zA-Z-]*[:)]|(?<!\\)[()|.*+?^$]"
)
_PLAIN = re.compile(r"(?:[^\\()\[\]{}|.*+?^$]|\\[^\w])+")
_BINARY_BYTE = re.compile(r"\\x(?:[0189a-f][0-9a-f]|7f)|\\0|\\[afnrtv]|[^ -~]", re.IGNORECASE)
_RACK_GROUP = re.compile(rf"\(\?P?<{RACK_GROUP}>")
_ANYTHING = (".*", ".+", "^.*$", "^.+$")


def dead_rules(site: Site) -> Iterator[str]:
    """Yields a warning for each rule that can never match."""
    names = [name for key in site.topology.racks for name in (key, admin_tag(key))]
    earlier: dict[frozenset[tuple[str, str]], Rule] = {}
    for rule in site.rules.all:
        misfits = (_fits_no_id(key, expression) for key, expression in rule.expressions.items())
        why = next(filter(None, misfits), None)
        if not why and rule.gives_rack and not site.napi:  # NAPI's racks are not known yet.
            why = _gives_no_rack(rule, names, site)
        if not why and not rule.hostname:  # A rule that gives only a rack leaves the hostname to a later one.
            why = _shadowed(rule, earlier, site)
        if why:
            yield f"{rule.place}: it can never match: {why}"
        elif rule.rack or (rule.gives_rack and _form(rule) not in earlier):
            earlier[_form(rule)] = rule


def _form(rule: Rule) -> frozenset[tuple[str, str]]:
    return frozenset(
        (key, ".*" if expression.text in _ANYTHING else expression.text)
        for key, expression in rule.expressions.items()
    )


def _fits_no_id(key: str, expression: Expression) -> str | None:
    text = expression.text
    if "|" in text or re.search(r"[?*]\)|\)[?*]|\{0", text):  # the part at fault may be optional
        return None
    required = re.sub(r"(?:\\x..|\\.|[^\\\])(.])[?*]", "", text)
    if not key.endswith("_hex"):
        if _BINARY_BYTE.search(re.sub(r"\\\\|\[[^\]]*\]", "", required)):
            return f"{key} sees printable ASCII only, without a vendor's wrapper; use {key}_hex for bytes"
    elif strange := re.search(r"[^0-9a-f\\]", _SYNTAX.sub("", required), re.IGNORECASE):
        return f"{key} sees bare hex digits, such as 00040064, and never {strange[0]!r}"
    elif text.isalnum() and len(text) % 2:
        return f"{key} has an odd number of digits"
    return None


def _gives_no_rack(rule: Rule, names: list[str], site: Site) -> str | None:
    if rule.rack:
        is_known = site.topology.rack_named(rule.rack)
        return None if is_known else f"there is no rack {rule.rack}; add its network, or correct the rule"
    group = _rack_group(next(expression for expression in rule.expressions.values() if expression.names_rack))
    if group and not any(map(group.matches, names)):
        return f"its group {group.text} fits no rack's id" + (f", such as {names[0]}" if names else "")
    return None


def _rack_group(expression: Expression) -> Expression | None:
    """Returns the rack's group as an expression of its own: the shortest text from there that parses."""
    start = _RACK_GROUP.search(expression.text)
    text = expression.text[start.start() :] if start else ""
    for end in re.finditer(r"\)", text):
        with suppress(ValueError):
            return Expression.parse(text[: end.end()])
    return None


def _shadowed(rule: Rule, earlier: dict[frozenset[tuple[str, str]], Rule], site: Site) -> str | None:
    form = _form(rule)
    # An earlier rule with a group passes on the ids for which that names no rack.
    if (same := earlier.get(form)) and (same.rack or not rule.rack):
        return f"{same.place} comes first, and is the same"
    for key, text in form:
        for wider in (earlier.get(frozenset({(key, text)})), earlier.get(frozenset({(key, ".*")}))):
            if wider and wider.rack:
                return f"{wider.place} comes first, and matches all that it does"
    if all(_PLAIN.fullmatch(text) for _, text in form):
        ids = {key: re.sub(r"\\(.)", r"\1", text) for key, text in form}
        placing = (other for other in site.rules.matching(ids) if other.gives_rack)
        first = next((other for other in placing if site.topology.rack_named(other.rack_for(ids))), rule)
        if first is not rule and _form(first) in earlier:
            return f"{first.place} comes first, and matches all that it does"
    return None
