"""The directory that each node's own script, files and documents are served under."""

import re

from booter.model.addresses import Mac

NODE_DIRECTORY = r"booter/(?P<mac>[0-9a-f]{2}(?:-[0-9a-f]{2}){5})"

_SCRIPT = re.compile(rf"{NODE_DIRECTORY}/boot\.ipxe")
_FILE = re.compile(rf"{NODE_DIRECTORY}/files/(?P<name>.+)")
_DONE = re.compile(rf"{NODE_DIRECTORY}/done")


def node_directory(mac: Mac) -> str:
    return f"booter/{mac.replace(':', '-')}"


def directory_owner(name: str) -> Mac:
    """From what NODE_DIRECTORY's group matched."""
    return Mac(name.replace("-", ":"))


def script_path(mac: Mac) -> str:
    return f"{node_directory(mac)}/boot.ipxe"


def files_base(mac: Mac) -> str:
    return f"{node_directory(mac)}/files"


def done_path(mac: Mac) -> str:
    return f"{node_directory(mac)}/done"


def script_owner(path: str) -> Mac | None:
    match = _SCRIPT.fullmatch(path)
    return directory_owner(match["mac"]) if match else None


def file_owner(path: str) -> tuple[Mac, str] | None:
    """With the file's name."""
    match = _FILE.fullmatch(path)
    return (directory_owner(match["mac"]), match["name"]) if match else None


def done_owner(path: str) -> Mac | None:
    match = _DONE.fullmatch(path)
    return directory_owner(match["mac"]) if match else None
