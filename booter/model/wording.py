"""Lists in messages."""

from collections.abc import Iterable
from itertools import islice

MAX_CHOICES_SHOWN = 20


def choices(names: Iterable[str]) -> str:
    shown = list(islice(names, MAX_CHOICES_SHOWN + 1))
    return ", ".join([*shown[:MAX_CHOICES_SHOWN], *["..."] * (len(shown) > MAX_CHOICES_SHOWN)]) or "none"
