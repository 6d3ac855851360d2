"""The UUID that a machine's firmware sends in option 97, kept as hex in the byte order in which it came."""

from functools import lru_cache
from uuid import UUID

# Board makers ship these on any number of machines.
_FILLERS = ("03000200-0400-0500-0006-000700080009", "12345678-1234-5678-90ab-cddeefaabbcc")
_FILLER_BYTES = frozenset(raw for text in _FILLERS for raw in (UUID(text).bytes, UUID(text).bytes_le))


def read_uuid(raw: bytes) -> str | None:
    """Returns the UUID in these bytes, or None if they are a filler that tells no machine from another."""
    if len(raw) != 16 or len(set(raw)) == 1 or raw in _FILLER_BYTES:
        return None
    return raw.hex()


@lru_cache(maxsize=1024)  # One boot asks several times.
def uuid_key(uuid: str) -> str:
    """Returns one spelling for both byte orders, since the NICs of one machine may not agree on that."""
    swapped = (
        uuid[6:8] + uuid[4:6] + uuid[2:4] + uuid[:2] + uuid[10:12] + uuid[8:10] + uuid[14:16] + uuid[12:14]
    )
    return min(uuid, swapped + uuid[16:])


def is_same_uuid(one: str | None, other: str | None) -> bool:
    """Whether both are known, and are one UUID."""
    return one is not None and other is not None and (one == other or uuid_key(one) == uuid_key(other))


def is_other_uuid(one: str | None, other: str | None) -> bool:
    """Whether both are known, and differ."""
    return one is not None and other is not None and not is_same_uuid(one, other)


def show_uuid(uuid: str) -> str:
    """Spells it as dmidecode and a BMC do."""
    return str(UUID(bytes_le=bytes.fromhex(uuid)))
