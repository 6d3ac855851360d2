"""[[rules]]: regular expressions from a relay's ids to a rack, a hostname or both.

RE2 runs them in time linear in the id, whatever the expression, and tries all rules in one pass.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import re2

from booter.model.addresses import MAC_SPELLING

RULE_KEYS = ("circuit_id", "remote_id", "circuit_id_hex", "remote_id_hex")
RACK_GROUP = "rack"
HOSTNAME_FIELD = re.compile(r"\{(?P<group>\w+)(?::0(?P<width>[1-9]))?\}", re.ASCII)

_HOSTNAME = re.compile(r"(?=.{1,253}$)[a-z0-9][\w-]{0,62}(\.[a-z0-9][\w-]{0,62})*", re.ASCII)

_OPTIONS = re2.Options()
_OPTIONS.case_sensitive = False
_OPTIONS.log_errors = False
_OPTIONS.encoding = re2.Options.Encoding.LATIN1  # Ids are ASCII, and this makes "." one instruction.
_OPTIONS.max_mem = 16 << 20


def words_of(text: str) -> str:
    """Returns what a hostname keeps of a text: its letters and digits, with `-` between the runs."""
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))


@dataclass(frozen=True, slots=True)
class Expression:
    """A regular expression that must match the whole of a text, in any letter case."""

    text: str
    _compiled: Any = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> "Expression":
        try:
            return cls(text, re2.compile(text.encode(), _OPTIONS))
        except re2.error as error:
            raise ValueError(error.args[0].decode(errors="replace")) from None

    @property
    def size(self) -> int:
        """The number of its RE2 instructions, which bounds the work for each character of an id."""
        return int(self._compiled.programsize)

    @property
    def names_rack(self) -> bool:
        return RACK_GROUP.encode() in self._compiled.groupindex

    def matches(self, value: str) -> bool:
        return self._compiled.fullmatch(value.encode()) is not None

    @property
    def group_names(self) -> list[str]:
        return [name.decode() for name in self._compiled.groupindex]

    def groups_in(self, value: str) -> dict[str, str]:
        groups = self._compiled.fullmatch(value.encode()).groupdict(b"")
        return {name.decode(): text.decode() for name, text in groups.items()}


@dataclass(frozen=True, slots=True)
class Rule:
    """One of [[rules]]."""

    place: str  # This says where it is in the site file, such as rules[0].
    expressions: Mapping[str, Expression]  # All of them must match. The key names the id.
    rack: str | None  # With None, the rack comes from an expression's group named "rack", if there is one.
    hostname: str | None = None  # It may have {group} fields.

    @property
    def gives_rack(self) -> bool:
        return bool(self.rack) or any(expression.names_rack for expression in self.expressions.values())

    def rack_for(self, ids: Mapping[str, str]) -> str:
        """Returns the rack id that it gives for ids that match it."""
        return self.rack or next(
            expression.groups_in(ids[key])[RACK_GROUP]
            for key, expression in self.expressions.items()
            if expression.names_rack
        )

    @property
    def names(self) -> Expression:
        """An expression for every hostname that it can give, and some more. `GivenNames` is exacter."""
        return Expression.parse(HOSTNAME_FIELD.sub("[a-z0-9-]+", (self.hostname or "").replace(".", "[.]")))

    def hostname_for(self, ids: Mapping[str, str], rack_id: str) -> str | None:
        """Returns the hostname for ids that match, or None if a group is empty or the name is invalid.

        Only letters and digits are kept of the packet's text.
        """
        groups = {RACK_GROUP: rack_id}
        for key, expression in self.expressions.items():
            groups |= expression.groups_in(ids[key])
        words = {name: words_of(text) for name, text in groups.items()}
        template = self.hostname or ""
        if not all(words[group] for group, _ in HOSTNAME_FIELD.findall(template)):
            return None
        name = HOSTNAME_FIELD.sub(
            lambda match: words[match["group"]].zfill(int(match["width"] or 0)), template
        )
        return name if _HOSTNAME.fullmatch(name.lower()) and not MAC_SPELLING.fullmatch(name) else None

    def __str__(self) -> str:
        return ", ".join(f"{key} = '{expression.text}'" for key, expression in self.expressions.items())


class Rules:
    """All of a site's rules, compiled so that one pass tries them all."""

    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self.all = tuple(rules)
        self.give_names = any(rule.hostname for rule in rules)
        self._sets: dict[str, tuple[Any, list[int]]] = {}
        for key in RULE_KEYS:
            if positions := [at for at, rule in enumerate(rules) if key in rule.expressions]:
                combined = re2.Set.FullMatchSet(_OPTIONS)
                for at in positions:
                    combined.Add(rules[at].expressions[key].text.encode())
                combined.Compile()
                self._sets[key] = combined, positions

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rules) and self.all == other.all

    def could_give(self, hostname: str) -> bool:
        """Whether a name has the shape of those that some rule gives."""
        return any(rule.names.matches(hostname.lower()) for rule in self.all if rule.hostname)

    def matching(self, ids: Mapping[str, str]) -> Iterator[Rule]:
        """Yields the rules that match, in the file's order. `ids` has the packet's values by key."""
        hits: dict[int, int] = {}
        for key, (combined, positions) in self._sets.items():
            if key not in ids:
                continue
            for index in combined.Match(ids[key].encode()) or ():
                hits[positions[index]] = hits.get(positions[index], 0) + 1
        return (self.all[at] for at in sorted(hits) if hits[at] == len(self.all[at].expressions))
