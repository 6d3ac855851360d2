"""Reads a site file's tables key by key, and collects every fault in place of stopping at the first."""

import difflib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

from booter.config.text import text
from booter.model.addresses import Ip, Subnet
from booter.model.refusal import BooterError

T = TypeVar("T")
Parser = Callable[[Any], T]  # raises ValueError with the cause

MAX_FAULTS = 1000
_MAX_SHOWN = 120
_BARE_KEY = re.compile(r"[\w-]{1,120}", re.ASCII)
_ABSENT: Any = object()


class ConfigError(BooterError):
    """The site file cannot be used. `faults` has a line for each reason."""

    def __init__(self, faults: list[str]) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults


def key_path(*keys: str) -> str:
    """Joins keys as TOML writes them, with quotes where they are needed."""
    return ".".join(map(_show_key, keys))


def _show_key(key: str) -> str:
    if _BARE_KEY.fullmatch(key):
        return key
    return json.dumps(key) if len(key) <= _MAX_SHOWN else f"{json.dumps(key[:_MAX_SHOWN])}..."


class Origin(NamedTuple):
    """The file in which a key was written."""

    file: Path
    run: str | None = None  # the place of the run of racks that made the key

    def __str__(self) -> str:
        return f"{self.file}: {self.run}" if self.run else str(self.file)


class Faults:
    """Collects the faults of a site file, each with the file and the key that it is in."""

    def __init__(self, file: Path, names: Mapping[str, str] | None = None) -> None:
        """`names` has the file's own name for each key that was translated."""
        self._file = file
        self._origins: dict[str, Origin] = {}
        self._names = names or {}
        self.lines: list[str] = []
        self.keys: set[str] = set()

    def note_origin(self, key: str, origin: Origin) -> None:
        """Notes that a key, and all below it, comes from an included file or a run of racks."""
        self._origins[key.lower()] = origin

    def origin_of(self, key: str) -> Origin:
        for part in reversed(list(re.finditer(r"[.\[]|$", key))):
            if origin := self._origins.get(key[: part.start()].lower()):
                return origin
        return Origin(self._file)

    def add(self, key: str, problem: str, value: object = _ABSENT, *, origin: Origin | None = None) -> None:
        """Records a fault. Its value is shown only if it has been read as an address or a subnet.

        Anything else may be a secret, since a slip can put one under any key. So `problem` must not quote
        the file's values either.
        """
        if key in self._names and self._names[key] in self.keys:
            return  # It was reported when it was translated.
        shown = f' = "{value}"' if isinstance(value, Ip | Subnet) else ""
        self.lines.append(f"{origin or self.origin_of(key)}: {self._names.get(key, key)}{shown}: {problem}")
        self.keys.add(key)
        if len(self.lines) == MAX_FAULTS:
            raise ConfigError([*self.lines, f"{self._file}: stopped after {MAX_FAULTS} faults"])


class Table:
    """One table of the site file. Keys are matched without regard to case or surrounding spaces."""

    def __init__(self, values: dict[str, Any], path: str, faults: Faults) -> None:
        self.path = path
        self.faults = faults
        self._known: set[str] = set()
        self._entries: dict[str, tuple[str, Any]] = {}
        for key, value in values.items():
            name = key.strip()
            if earlier := self._entries.get(name.lower()):
                self.fault(
                    name,
                    f"given twice, also as {json.dumps(earlier[0][:_MAX_SHOWN])}; letter case does not count",
                )
            else:
                self._entries[name.lower()] = (name, value)

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def place(self, key: str) -> str:
        """Returns a key's full path, for a message."""
        return f"{self.path}.{_show_key(key)}" if self.path else _show_key(key)

    def fault(self, key: str, problem: str, value: object = _ABSENT) -> None:
        self.faults.add(self.place(key), problem, value)

    @overload
    def get(self, key: str, parse: Parser[T]) -> T | None: ...
    @overload
    def get(self, key: str, parse: Parser[T], default: T) -> T: ...
    def get(self, key: str, parse: Parser[T], default: T | None = None) -> T | None:
        """Returns the parsed value, or the default if the key is absent or wrong. A wrong one is a fault."""
        self._known.add(name := key.lower())
        if name not in self._entries:
            return default
        value = self._entries[name][1]
        try:
            return parse(value)
        except ValueError as error:
            self.fault(key, str(error))
            return default

    def require(self, key: str, parse: Parser[T], example: str) -> T | None:
        """Like `get`, but an absent key is a fault too, which shows `example`."""
        if key not in self._entries:
            self.fault(key, f"missing; add a line such as {key} = {example}")
        return self.get(key, parse)

    def each(self, key: str, parse: Parser[T]) -> tuple[T, ...]:
        """Returns the items of a list that parse. The others are faults."""
        items, values = [], self._list(key)
        for index, value in enumerate(values):
            try:
                items.append(parse(value))
            except ValueError as error:
                self.fault(key, f"item {index + 1}: {error}" if values[1:] else str(error))
        return tuple(items)

    def file(self, key: str) -> Path | None:
        """Returns a path, taken from the directory of the file that has the key."""
        name = self.get(key, text)
        return self.faults.origin_of(self.place(key)).file.absolute().parent / name if name else None

    def mapping(self, key: str) -> dict[str, Any]:
        return self.get(key, _mapping, {})

    def table(self, key: str) -> "Table":
        return Table(self.mapping(key), self.place(key), self.faults)

    def tables(self, key: str, short_for: str | None = None) -> Iterator["Table"]:
        """Yields the tables of a list. With `short_for`, a bare value is a table with only that key."""
        for index, values in enumerate(self._list(key)):
            place = f"{self.place(key)}[{index}]"
            if isinstance(values, dict):
                yield Table(values, place, self.faults)
            elif short_for:
                yield Table({short_for: values}, place, self.faults)
            else:
                self.faults.add(place, "expected a table in { }")

    def entries(self) -> list[tuple[str, Any]]:
        """Returns each key as spelled with its value, for a table whose keys the operator chooses."""
        self._known.update(self._entries)
        return list(self._entries.values())

    def named_tables(self, key: str) -> Iterator[tuple[str, "Table"]]:
        """Yields the name and the table of each [key.NAME]."""
        parent = self.table(key)
        for name, values in parent.entries():
            if isinstance(values, dict):
                yield name, Table(values, parent.place(name), self.faults)
            else:
                parent.fault(name, f"expected a table; put this under a [{key}.NAME] line")

    def skip(self, *keys: str) -> None:
        """Marks keys as known that have been read by other means."""
        self._known.update(keys)

    def unread(self) -> dict[str, Any]:
        """Returns the entries that nobody has asked for, with their keys as spelled."""
        return dict(entry for key, entry in self._entries.items() if key not in self._known)

    def finish(self) -> None:
        """Records a fault for each key that nobody has asked for, and suggests what was meant."""
        if self._known.issuperset(self._entries):
            return
        for key in self.unread():
            known = sorted(self._known)
            close = difflib.get_close_matches(key.lower()[:_MAX_SHOWN], known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(known)}"
            self.fault(key, f"unknown key; {hint}")

    def _list(self, key: str) -> list[Any]:
        return self.get(key, as_list, [])


def as_list(value: Any) -> list[Any]:
    """Returns a list as it is, and a lone value as a list of one."""
    return value if isinstance(value, list) else [value]


def is_key(spelling: str, key: str) -> bool:
    """Whether a key as the file spells it is this lower-case key."""
    return spelling.strip().lower() == key


def lone_key(document: dict[str, Any], key: str, faults: Faults) -> Table:
    """Returns a table with only that key, so that it can be read before the rest is checked."""
    return Table(
        {spelling: value for spelling, value in document.items() if is_key(spelling, key)}, "", faults
    )


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("expected a table")
    return value
