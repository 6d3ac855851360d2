"""The directory that each node's own script and documents are served under."""

from booter.model.addresses import Mac

NODE_DIRECTORY = r"booter/(?P<mac>[0-9a-f]{2}(?:-[0-9a-f]{2}){5})"


def node_directory(mac: Mac) -> str:
    return f"booter/{mac.replace(':', '-')}"


def directory_owner(name: str) -> Mac:
    """From what NODE_DIRECTORY's group matched."""
    return Mac(name.replace("-", ":"))
