"""Reads a file's entries, in whichever format it is."""

import io
import json
from pathlib import Path

from booter.tools.importing import dnsmasq_hosts, dnsmasq_leases, isc, kea, spreadsheet
from booter.tools.importing.reading import Reading, Unreadable

MAX_FILE_BYTES = 256 << 20

READERS = {
    "isc": isc.read,
    "dnsmasq-leases": dnsmasq_leases.read,
    "dnsmasq-hosts": dnsmasq_hosts.read,
    "kea": kea.read,
    "csv": spreadsheet.read,
}
_SIGNS = {
    "dnsmasq-leases": dnsmasq_leases.SIGN,
    "isc": isc.SIGN,
    "dnsmasq-hosts": dnsmasq_hosts.SIGN,
    "kea": kea.SIGN,
}


def read_file(file: Path, form: str | None = None) -> tuple[str, Reading]:
    """Returns the file's format, which it detects unless given, and what it holds. Raises Unreadable."""
    text, reading = _text_of(file), Reading()
    form = form or next((name for name, sign in _SIGNS.items() if sign.search(text)), "csv")
    if form == "kea" and (warning := kea.companions_warning(file)):
        reading.remark(warning)
    READERS[form](text, reading)
    return form, reading


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            # A pipe has no size.
            data = None if file.stat().st_size > MAX_FILE_BYTES else stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Unreadable(f"cannot read it: {error.strerror}") from error
    if data is None or len(data) > MAX_FILE_BYTES:
        raise Unreadable(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    # All that is imported is ASCII, so a note in another encoding does no harm.
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()
    if "\0" in text:
        raise Unreadable("it is not text; save a spreadsheet as CSV, and unpack an archive")
    if not text or text.isspace():
        raise Unreadable("it is empty")
    return text
