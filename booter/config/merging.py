"""Joins tables from several places into one document, and remembers where each key is from."""

from typing import Any

from booter.config.table import Faults, Origin, as_list, key_path

Document = dict[str, Any]

_JOINED_LISTS = ("rules", "classes", "rack_runs")


class Merger:
    """Keys are matched as `Table` matches them."""

    def __init__(self, document: Document, faults: Faults) -> None:
        self._document = document
        self._faults = faults
        self._spellings: dict[int, dict[str, str]] = {}  # by a table's id, so that no key costs a scan

    def add(self, more: Document, origin: Origin) -> None:
        """A key that is there already is a fault."""
        self._merge(self._document, more, (), origin, yields=False)

    def fill_in(self, more: Document, origin: Origin) -> None:
        """A key that is there already wins, unless it too was filled in."""
        self._merge(self._document, more, (), origin, yields=True)

    def _merge(
        self, into: Document, more: Document, keys: tuple[str, ...], origin: Origin, *, yields: bool
    ) -> None:
        if (spellings := self._spellings.get(id(into))) is None:
            spellings = self._spellings[id(into)] = {key.strip().lower(): key for key in into}
        for key, value in more.items():
            name = key.strip().lower()
            own, path = spellings.setdefault(name, key), (*keys, key.strip())
            if not keys and name in _JOINED_LISTS:
                self._append(own, value, origin)
            elif own not in into:
                into[own] = value
                self._faults.note_origin(key_path(*path), origin)
            elif isinstance(into[own], dict) and isinstance(value, dict):
                self._merge(into[own], value, path, origin, yields=yields)
            elif (first := self._faults.origin_of(key_path(*path))).run or not yields:
                self._faults.add(key_path(*path), f"given twice, also in {first}", origin=origin)

    def _append(self, key: str, value: Any, origin: Origin) -> None:
        items = self._document[key] = as_list(self._document.get(key, []))
        for item in as_list(value):
            self._faults.note_origin(f"{key.strip()}[{len(items)}]", origin)
            items.append(item)
