"""The nic tag grammar: `<purpose>`, or `<purpose>_rack_<rack id>`."""

import re
from dataclasses import dataclass, field

ADMIN, MANTA, EXTERNAL = "admin", "manta", "external"

_WORD = re.compile(r"[A-Za-z0-9_-]{1,64}")
_TAG = re.compile(r"(?P<purpose>.*?)(?:_rack_(?P<rack>.*))?", re.IGNORECASE | re.DOTALL)


def is_rack_id(text: str) -> bool:
    return _WORD.fullmatch(text) is not None


def parse_rack_id(text: str) -> str:
    if not is_rack_id(text):
        raise ValueError("a rack id is 1 to 64 letters, digits, '-' and '_'")
    return text


def admin_tag(rack_id: str) -> str:
    return f"{ADMIN}_rack_{rack_id}"


def is_admin_tag(text: str) -> bool:
    return text.lower() == ADMIN or text.lower().startswith(f"{ADMIN}_rack_")


@dataclass(frozen=True, slots=True)
class NicTag:
    """A purpose and its rack, compared in any case. `spelling` keeps the case, since NAPI insists on it."""

    purpose: str
    rack_key: str | None
    spelling: str = field(compare=False)

    @classmethod
    def parse(cls, text: str) -> "NicTag":
        match = _TAG.fullmatch(text)
        if not match or not all(_WORD.fullmatch(part) for part in match.groups() if part is not None):
            raise ValueError(
                "a nic tag is PURPOSE or PURPOSE_rack_ID, each part 1 to 64 letters, digits, '-' and '_'"
            )
        return cls(match["purpose"].lower(), match["rack"] and match["rack"].lower(), text)

    @property
    def rack(self) -> str | None:
        """The rack id as this tag spells it."""
        return self.spelling[-len(self.rack_key) :] if self.rack_key else None

    def __str__(self) -> str:
        return self.spelling
