"""The relay agent information option (RFC 3046)."""

from enum import IntEnum

from msgspec import Struct

from booter.model.addresses import Ip
from booter.model.refusal import Malformed


class SubOption(IntEnum):
    CIRCUIT_ID = 1  # RFC 3046 §3.1
    REMOTE_ID = 2  # RFC 3046 §3.2
    LINK_SELECTION = 5  # RFC 3527 §3
    SOURCE_PORT = 19  # RFC 8357 §4.1


class RelayInfo(Struct, frozen=True):
    circuit_id: bytes | None
    remote_id: bytes | None
    link_selection: Ip | None
    wants_source_port: bool


def parse_relay_info(raw: bytes) -> RelayInfo:
    values: dict[int, bytes] = {}
    at = 0
    while at < len(raw):  # no pad or end byte in here, RFC 3046 §2.0
        if at + 2 > len(raw) or (end := at + 2 + raw[at + 1]) > len(raw):
            raise Malformed(f"sub-option {raw[at]} runs past the end of option 82 ({raw[:64].hex()})")
        values.setdefault(raw[at], raw[at + 2 : end])
        at = end
    link = values.get(SubOption.LINK_SELECTION)
    if link is not None and len(link) != 4:
        raise Malformed(f"link selection (option 82.5) has {len(link)} bytes, not 4")
    return RelayInfo(
        values.get(SubOption.CIRCUIT_ID),
        values.get(SubOption.REMOTE_ID),
        Ip.from_bytes(link) if link else None,
        SubOption.SOURCE_PORT in values,
    )


def id_text(value: bytes | None) -> str | None:
    """A circuit or remote id as plain text, or None if it is binary or absent."""
    text = (value or b"").rstrip(b"\0").decode("latin-1").strip(" ")
    return text if text and text.isascii() and text.isprintable() else None


def show_id(value: bytes) -> str:
    return id_text(value) or f"hex:{value.hex()}"
