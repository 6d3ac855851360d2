"""Replaces a file so that a reader sees the old one or the new one, whole."""

import os
import tempfile
from pathlib import Path


def replace_file(path: Path, content: bytes, mode: int) -> None:
    """Whatever the umask, and without an fsync."""
    descriptor, draft = tempfile.mkstemp(prefix=".booter-", dir=path.parent)
    try:
        with open(descriptor, "wb") as stream:
            stream.write(content)
        os.chmod(draft, mode)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
