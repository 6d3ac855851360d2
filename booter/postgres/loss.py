"""What a head does about a database that was emptied, rolled back or mistaken for its own."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from booter.atomic import replace_file
from booter.inventory.backup_file import decode_backup, encode_backup
from booter.inventory.local.rows import OWNED, Kind, Stored
from booter.model.addresses import Mac
from booter.model.backup import BadBackup
from booter.model.machine import Machine
from booter.model.node import is_vacancy

RESCUE_NAME = "before-loss.backup"


class Loss:
    """It lasts, also through restarts, until the operator deletes the file."""

    def __init__(self, state_dir: Path, warn: Callable[[str], None]) -> None:
        self._file, self._warn = state_dir / RESCUE_NAME, warn
        self._installed: set[Mac] = set()

    @property
    def notice(self) -> str | None:
        if not self._file.exists():
            return None
        return (
            f"the database has lacked addresses or installs that this head knew. Check server.database; to "
            f"have them back, run 'booter restore --force {self._file}'. Then, or to do without them, "
            "delete that file: until then no node that it has as installed gets an installer unless ordered"
        )

    def about_install(self, mac: Mac) -> str | None:
        return self.notice if mac in self._installed else None

    async def open(self) -> None:
        with suppress(OSError, BadBackup):
            stored, _ = await asyncio.to_thread(lambda: decode_backup(self._file.read_bytes()))
            self._installed = _installed(stored)

    async def compare(self, before: Stored, now: Stored) -> None:
        """booter deletes no row, and nothing but a restore takes an install back."""
        kept = {row.ip for row in now.rows}
        addresses = [
            row.ip
            for row in before.rows
            if row.ip not in kept and row.kind in OWNED and (row.expires or row.kind is Kind.ALLOCATED)
        ]
        installs = _installed(before) - _installed(now)
        if not (addresses or installs):
            return
        self._installed |= installs
        what = f"{len(addresses)} addresses and {len(installs)} installs are gone from the database"
        try:
            await asyncio.to_thread(self._save, before)
            self._warn(f"{what}, such as {min(addresses) if addresses else min(installs)}: {self.notice}")
        except OSError as error:
            self._warn(f"{what}, and could not be saved in {self._file}: {error.strerror}")

    def _save(self, before: Stored) -> None:
        with suppress(FileNotFoundError):
            self._file.replace(f"{self._file}.old")
        replace_file(self._file, encode_backup(before, {}), 0o600, durable=True)


def _installed(stored: Stored) -> set[Mac]:
    machines = [each for each in stored.records if isinstance(each, Machine)]
    return {each.mac for each in machines if each.install and not is_vacancy(each.mac)}
