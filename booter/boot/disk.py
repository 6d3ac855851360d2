"""Which file on disk a name leads to, if it is one that may be served."""

import os
import stat
from pathlib import Path

from booter.boot.fetch import MAX_NAME_LENGTH, Denial, Denied
from booter.ipxe import triton_paths
from booter.ipxe.loaders import LOADER_NAMES, find_loader, missing_loader_advice
from booter.model.site import Site
from booter.model.triton import Cnapi

_LOADER_ARCHS = {name: arch for arch, name in LOADER_NAMES.items()}


def find_file(name: str, site: Site) -> Path | Denied:
    if arch := _LOADER_ARCHS.get(name):
        loader = find_loader(name, site.loader_dirs)
        if loader is None:
            return Denied(Denial.NOT_FOUND, *missing_loader_advice(arch))
        return _if_readable(loader)
    if len(name) > MAX_NAME_LENGTH or "\0" in name:
        return Denied(Denial.NOT_FOUND, f"a file name has no NUL, and at most {MAX_NAME_LENGTH} characters")
    root = os.path.realpath(site.server.root)
    path = Path(os.path.realpath(f"{root}/{name}"))
    if not path.is_relative_to(root):
        return Denied(Denial.FORBIDDEN, f"this leads outside server.root ({root})", "copy the file there")
    if _is_within(path, site.server.state_dir, root) or str(path) in site.private_files:
        return Denied(Denial.FORBIDDEN, "booter's state, site files and templates are never served")
    if site.cnapi and _is_left_by_sdc_booter(path, root, site.cnapi):
        return Denied(
            Denial.FORBIDDEN, "sdc-booter's caches and old scripts hold passwords, and are never served"
        )
    return _if_readable(path)


def _is_within(path: Path, directory: Path, root: str) -> bool:
    """Not if root itself lies within the directory, which would leave nothing to serve."""
    real = Path(os.path.realpath(directory))
    return path.is_relative_to(real) and real.is_relative_to(root) and str(real) != root


def _is_left_by_sdc_booter(path: Path, root: str, cnapi: Cnapi) -> bool:
    """Also by name alone, for a copy of its cache, or a script that is asked for through a link."""
    return bool(
        any(_is_within(path, each, root) for each in (cnapi.cache.old_dir, cnapi.cache.old_pool_dir))
        or triton_paths.NODE_CACHE.match(path.name)
        or path.name == triton_paths.POOL_CACHE
        or triton_paths.is_script(path.name)
        or triton_paths.owner(str(path.relative_to(root)))
    )


def _if_readable(path: Path) -> Path | Denied:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return Denied(Denial.NOT_FOUND, f"{path} is not a regular file")
        path.open("rb").close()
    except PermissionError:
        return Denied(Denial.FORBIDDEN, f"booter may not read {path}", "correct its permissions")
    except OSError as error:
        return Denied(Denial.NOT_FOUND, f"{path}: {error.strerror}")
    return path
