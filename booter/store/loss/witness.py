"""The file `witness`, which names the latest commit that this head has acted on."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

WITNESS_NAME = "witness"

_SIZE = 256  # It never grows, so most file systems can overwrite it when they are full.
_SLACK_SECONDS = 2.0


class Stamp(Struct, frozen=True):
    """Names a commit. Versions only grow, but after a rollback another author may use one again."""

    version: int
    author: str = ""


class _Entry(Struct, frozen=True):
    stamp: Stamp
    written_at: float
    booted_at: float | None  # It is None once the entry is known to be on disk for good.


class Witness:
    """Reads and writes the file. Its methods block, and never raise."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / WITNESS_NAME
        self._descriptor: int | None = None

    @property
    def is_in_place(self) -> bool:
        return self._descriptor is not None and os.fstat(self._descriptor).st_nlink > 0

    def read(self) -> tuple[Stamp | None, str | None]:
        """Returns the stamp, and any reason why a later commit may be missing from the file.

        Both are None if there is no file.
        """
        try:
            with self._path.open("r+b") as stream:
                entry, status = msgspec.json.decode(stream.read(_SIZE), type=_Entry), os.stat(stream.fileno())
        except FileNotFoundError:
            return None, None
        except (OSError, ValueError, msgspec.MsgspecError):
            return None, f"{self._path} could not be written, as when the disk is full"
        # A copy either has a new modification time, or a change time that differs from it.
        is_copy = status.st_ctime_ns != status.st_mtime_ns
        if is_copy or abs(status.st_mtime - entry.written_at) > _SLACK_SECONDS:
            return entry.stamp, "the state directory has been copied, or its owner has changed"
        if entry.booted_at is not None and abs(entry.booted_at - _booted_at()) > _SLACK_SECONDS:
            return entry.stamp, "this host went down while booter ran"
        return entry.stamp, None

    def open(self, stamp: Stamp) -> None:
        """Says on disk that booter runs. The writes that follow can then do without an fsync."""
        self._close()
        with suppress(OSError):
            self._descriptor = os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600)
        self._write(stamp, _booted_at(), durable=True)

    def note(self, stamp: Stamp) -> None:
        self._write(stamp, _booted_at(), durable=False)

    def close(self, stamp: Stamp) -> None:
        self._write(stamp, None, durable=True)
        self._close()

    def _write(self, stamp: Stamp, booted_at: float | None, *, durable: bool) -> None:
        if self._descriptor is None:
            return
        data = msgspec.json.encode(_Entry(stamp, time.time(), booted_at)).ljust(_SIZE)
        with suppress(OSError):
            if os.pwrite(self._descriptor, data, 0) == _SIZE:
                if durable:
                    os.fsync(self._descriptor)
                return
        # An old stamp would vouch for an old database. Emptying the file takes no space.
        with suppress(OSError):
            os.ftruncate(self._descriptor, 0)
        self._close()

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)


def _booted_at() -> float:
    """Tells one boot of this host from another. The unit hides the kernel's boot id."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
