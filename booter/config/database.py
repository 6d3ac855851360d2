"""server.database, and the fingerprints by which head nodes compare their site files."""

import hashlib
import re
from typing import Any

import msgspec

from booter.config.text import text

_OF_ONE_HEAD = ("server", "include", "rack_runs")  # the last two have been merged into the rest


def database_url(value: Any) -> str:
    """Refuses what libpq would split in the wrong place, since its errors then quote the password."""
    scheme, _, rest = text(value).partition("://")
    if scheme.lower() not in ("postgresql", "postgres"):
        raise ValueError('expected a URL such as "postgresql://booter@db.example.com/booter"')
    if not re.fullmatch(r"([^/@ ]*@)?[^@ ]*", rest) or re.search(r"%(?![0-9a-fA-F]{2})|%00", rest):
        raise ValueError("in a name or a password, write @ as %40, / as %2F, % as %25 and a space as %20")
    return f"postgresql://{rest}"


def fingerprints(document: dict[str, Any]) -> dict[str, str]:
    """Of each section. Comments, the order of keys and the split into files do not count."""
    return {
        name: hashlib.sha256(msgspec.json.encode(section, order="sorted")).hexdigest()[:16]
        for key, section in document.items()
        if (name := key.strip().lower()) not in _OF_ONE_HEAD and section
    }
