"""`options` and `boot_file`, and [[classes]]."""

import re
from typing import Any

from booter.config import values
from booter.config.rules import expression
from booter.config.table import Table, as_list, is_key
from booter.ipxe.placeholders import check_placeholders, least_size
from booter.model.extras import MAX_BOOT_FILE, MAX_OPTION, ClientClass, Extras

MAX_CLASSES = 256

_CLASS_KEYS = ("vendor_class", "user_class", "mac")
_PROTOCOL_OPTIONS = {51: "set leases.seconds"} | dict.fromkeys(
    (50, 52, 53, 54, 55, 57, 61, 82, 118), "remove it"
)
_FORMS = 'expected text in quotes, { ip = ["10.0.0.1"] }, { hex = "0a01" } or false'


def read_extras(owner: Table) -> Extras | None:
    table, options = owner.table("options"), dict[int, bytes | str | None]()
    for key, value in table.entries():
        try:
            if (code := _code(key)) in options:
                raise ValueError("given twice")
            options[code] = _option(value)
        except ValueError as error:
            table.fault(key, str(error), value)
    boot_file = owner.get("boot_file", _boot_file)
    return Extras(options, boot_file) if options or boot_file else None


def read_classes(top: Table) -> tuple[ClientClass, ...]:
    classes = []
    for index, table in enumerate(top.tables("classes")):
        if index == MAX_CLASSES:
            top.faults.add(table.path, f"past the limit of {MAX_CLASSES} classes")
            break
        vendor_class, user_class, mac = (table.get(key, expression) for key in _CLASS_KEYS)
        purpose, extras = table.get("purpose", values.name), read_extras(table)
        table.finish()
        if not any(key in table for key in _CLASS_KEYS):
            table.faults.add(table.path, f"nothing to match; give one of {', '.join(_CLASS_KEYS)}")
        elif "options" not in table and "boot_file" not in table:
            table.faults.add(table.path, "nothing to give; add options or a boot_file")
        elif extras:
            purpose = purpose and purpose.lower()
            classes.append(ClientClass(table.path, vendor_class, user_class, mac, purpose, extras))
    return tuple(classes)


def _code(key: str) -> int:
    if not re.fullmatch(r"[0-9]{1,3}", key) or not 0 < int(key) < 255:
        raise ValueError("an option goes by its number, from 1 to 254")
    if remedy := _PROTOCOL_OPTIONS.get(int(key)):
        raise ValueError(f"the exchange itself depends on this option; {remedy}")
    return int(key)


def _option(value: Any) -> bytes | str | None:
    if value is False:
        return None
    option = check_placeholders(values.text(value)) if isinstance(value, str) else _bytes(value)
    size = least_size(option) if isinstance(option, str) else len(option)
    if size > MAX_OPTION:
        raise ValueError(f"{size} bytes is too long for the reply: an option holds {MAX_OPTION}")
    return option


def _bytes(value: Any) -> bytes:
    if not isinstance(value, dict) or len(value) != 1:
        raise ValueError(_FORMS)
    ((key, given),) = value.items()
    if is_key(key, "ip"):
        return b"".join(values.ipv4(each).packed for each in as_list(given))
    if not is_key(key, "hex"):
        raise ValueError(_FORMS)
    return values.hex_bytes(given)


def _boot_file(value: Any) -> str:
    name = check_placeholders(values.text(value))
    if (size := least_size(name)) > MAX_BOOT_FILE:
        raise ValueError(f"{size} bytes is too long for the reply: a boot file's name holds {MAX_BOOT_FILE}")
    return name
