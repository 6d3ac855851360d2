"""Tells a service that hangs from one that is busy."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Silence:
    def __init__(self) -> None:
        self._unanswered = 0
        self._since = 0.0

    @property
    def seconds(self) -> float:
        """How long the service has owed an answer without giving any."""
        return time.monotonic() - self._since if self._unanswered else 0.0

    def end(self) -> None:
        self._since = time.monotonic()

    @contextmanager
    def asking(self) -> Iterator[None]:
        if not self._unanswered:
            self.end()
        self._unanswered += 1
        try:
            yield
        finally:
            self._unanswered -= 1
