"""Parsers for plain text. They load nothing, since every command needs them."""

from typing import Any

MAX_TEXT = 4096


def string(value: Any) -> str:
    """Parses text that may be empty, and strips it."""
    if not isinstance(value, str):
        raise ValueError("expected text in quotes")
    if len(value) > MAX_TEXT:
        raise ValueError(f"longer than the limit of {MAX_TEXT} characters")
    return value.strip()


def text(value: Any) -> str:
    """Parses one line of printable text."""
    stripped = string(value)
    if not stripped or not stripped.isprintable():
        raise ValueError("expected one line of printable text")
    return stripped
