"""Tells whether a naming rule can ever give a hostname."""

import re
from collections.abc import Collection

from booter.model.rules import HOSTNAME_FIELD, RACK_GROUP, Expression, Rule, words_of

# A group whose expression can match only letters and digits, which reach the hostname as they are.
_PLAIN_GROUP = re.compile(
    r"\(\?P?<(\w+)>((?:[a-z0-9+*?|]|\\d|\[(?:\\d|[0-9]-[0-9]|(?-i:[a-z]-[a-z]|[A-Z]-[A-Z])|[a-z0-9])+\]"
    r"|\{[0-9]+(?:,[0-9]*)?\})+)\)",
    re.ASCII | re.IGNORECASE,
)
_WORDS = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_NUMBER = re.compile(r"[0-9]+")


class GivenNames:
    """The hostnames of one rule. Where a group is too intricate to judge, it may give any words."""

    def __init__(self, rule: Rule, rack_ids: Collection[str] | None) -> None:
        """`rack_ids` are the site's, or None if those are not known."""
        self._shape = rule.names
        # Text and fields take turns: text, group, width, text, and so on.
        parts = HOSTNAME_FIELD.split(rule.hostname or "")
        self._texts = [text.lower() for text in parts[::3]]
        self._fields = [
            (group, int(width or 0)) for group, width in zip(parts[1::3], parts[2::3], strict=True)
        ]
        groups = [name for expression in rule.expressions.values() for name in expression.group_names]
        self._plain_groups = {
            name: Expression.parse(text)
            for expression in rule.expressions.values()
            for name, text in _PLAIN_GROUP.findall(expression.text)
            if groups.count(name) == 1 and "\\D" not in text
        }
        is_known = rack_ids is not None and RACK_GROUP not in groups
        self._racks = set(map(words_of, rack_ids or ())) if is_known else None

    def __contains__(self, hostname: str) -> bool:
        if not self._shape.matches(name := hostname.lower()):
            return False
        starts = {len(self._texts[0])}
        for (group, width), text in zip(self._fields, self._texts[1:], strict=True):
            starts = {
                end + len(text)
                for start in starts
                for end in range(start + max(width, 1), len(name) + 1)
                if name.startswith(text, end) and self._can_fill(group, width, name[start:end])
            }
        return len(name) in starts

    def _can_fill(self, group: str, width: int, filled: str) -> bool:
        zeros = len(filled) - len(filled.lstrip("0")) if len(filled) == width else 0
        unpadded = [filled[cut:] for cut in range(zeros + 1) if _WORDS.fullmatch(filled[cut:])]
        if group == RACK_GROUP and self._racks is not None:
            return not self._racks.isdisjoint(unpadded)
        if expression := self._plain_groups.get(group):
            return any(map(expression.matches, unpadded))
        return bool(unpadded)


def repadded(hostname: str) -> list[str]:
    """Returns the names that differ from this one only in the leading zeros of one number."""
    return [
        f"{hostname[: number.start()]}{number[0].lstrip('0').zfill(width)}{hostname[number.end() :]}"
        for number in _NUMBER.finditer(hostname)
        for width in range(1, 5)
    ]
