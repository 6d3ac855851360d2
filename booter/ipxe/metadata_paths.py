"""Where a node finds its metadata: under a path of its own, or as whoever asks."""

import re

from msgspec import Struct

from booter.ipxe.node_paths import NODE_DIRECTORY, directory_owner, node_directory
from booter.model.addresses import Mac

VERSION = r"latest|[0-9]{4}-[0-9]{2}-[0-9]{2}"
VERSION_LIST = "openstack"

_OWN = f"{NODE_DIRECTORY}/metadata/"
_OPENSTACK = re.compile(
    rf"(?:{_OWN})?openstack(?:/(?P<version>{VERSION})/(?:metadata/)?(?P<name>network_data|meta_data)\.json)?"
)
_NOCLOUD = re.compile(rf"(?:{_OWN}|nocloud/)(?P<name>meta-data|user-data|vendor-data|network-config)")


class MetadataPath(Struct, frozen=True):
    mac: Mac | None
    name: str
    version: str | None


def metadata_base(mac: Mac) -> str:
    """With its slash: cloud-init 22.4 appends a seed's file names to it as it is."""
    return f"{node_directory(mac)}/metadata/"


def metadata_path(path: str) -> MetadataPath | None:
    if (match := _OPENSTACK.fullmatch(path) or _NOCLOUD.fullmatch(path)) is None:
        return None
    mac = directory_owner(match["mac"]) if match["mac"] else None
    return MetadataPath(mac, match["name"] or VERSION_LIST, match.groupdict().get("version"))
