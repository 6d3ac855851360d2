"""Writes a node's files under root, for a site that keeps its own TFTP or HTTP server."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from booter.atomic import replace_file
from booter.ipxe.triton_files import node_files
from booter.ipxe.triton_paths import bootfs_dir
from booter.model.site import Server
from booter.model.triton import BootPlan, Cnapi
from booter.store.errors import InventoryUnavailable

# The other server runs as another user, whatever this one's umask.
_FILE_MODE, _DIRECTORY_MODE = 0o644, 0o755


class RootFiles:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="root-files")

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def write(self, plan: BootPlan, server: Server, cnapi: Cnapi) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, _write, plan, server, cnapi)
        except OSError as error:
            raise InventoryUnavailable(
                f"cannot write the files of {plan.mac} under {server.root}: {error}; "
                "with server.tftp or server.http off, booter must be able to"
            ) from error


def _write(plan: BootPlan, server: Server, cnapi: Cnapi) -> None:
    files = {server.root / name: content for name, content in node_files(plan, server, cnapi).items()}
    own = server.root / bootfs_dir(plan.mac)
    directories = {parent for path in files for parent in path.parents if parent.is_relative_to(own.parent)}
    _remove_others(own, set(files), directories)
    for directory in sorted(directories):
        with suppress(FileExistsError):
            directory.mkdir()
            directory.chmod(_DIRECTORY_MODE)
    for path, content in files.items():
        _update(path, content)


def _remove_others(directory: Path, files: set[Path], directories: set[Path]) -> None:
    """Links go too, so that no write can be led out of the node's directory."""
    for parent, subdirectories, names in os.walk(directory, topdown=False):
        for path in (Path(parent, name) for name in (*names, *subdirectories)):
            is_directory = path.is_dir() and not path.is_symlink()
            if path.is_symlink() or path not in (directories if is_directory else files):
                (path.rmdir if is_directory else path.unlink)()


def _update(path: Path, content: bytes) -> None:
    """No fsync: a file that a power cut empties differs, and is written again before its node boots."""
    with suppress(OSError):
        if path.stat().st_size == len(content) and path.read_bytes() == content:
            return
    replace_file(path, content, _FILE_MODE)
