"""What the command and the daemon both know about a backup."""

import re

from booter.model.refusal import BooterError

BACKUP_FORMAT = 2
MAX_BACKUP_BYTES = 1 << 30
ONLY_A_CACHE = "with [cnapi], everything is in NAPI and CNAPI, and booter has only a cache of it"


class BadBackup(BooterError):
    reason = "bad-backup"


def is_backup(data: bytes) -> bool:
    """Whole or not. A JSON tool may have put the keys in another order."""
    return re.match(rb'\s*\{.*?"booter_backup"\s*:', data, re.DOTALL) is not None
