"""The DHCP options and the boot file that a network, a class or a node gives its clients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from booter.model.addresses import Mac
from booter.model.rules import Expression

MAX_OPTION = 255  # Many clients cannot join the parts of a longer option (RFC 3396).
MAX_BOOT_FILE = 127  # This is the size of the header's field, less the final NUL.


@dataclass(frozen=True, slots=True)
class CustomOptions:
    """The options and the boot file that one table of the site file sets."""

    options: Mapping[int, bytes | str | None]  # Text may have placeholders. None removes an option.
    boot_file: str | None = None


def layered(*layers: CustomOptions | None) -> CustomOptions | None:
    """Merges the layers, of which the most specific comes first and wins."""
    given = [layer for layer in layers if layer]
    if len(given) < 2:
        return given[0] if given else None
    return CustomOptions(
        {code: value for layer in reversed(given) for code, value in layer.options.items()},
        next((layer.boot_file for layer in given if layer.boot_file), None),
    )


@dataclass(frozen=True, slots=True)
class ClientClass:
    """One of [[classes]]: which clients it matches, and what they are given."""

    place: str  # This says where it is in the site file, such as classes[0].
    vendor_class: Expression | None
    user_class: Expression | None
    mac: Expression | None
    purpose: str | None
    extras: CustomOptions

    def matches(self, vendor_class: str, user_classes: Sequence[str], mac: Mac, purpose: str) -> bool:
        tests = (self.vendor_class, [vendor_class]), (self.user_class, user_classes), (self.mac, [mac])
        return self.purpose in (None, purpose) and all(
            any(map(expression.matches, texts)) for expression, texts in tests if expression
        )
