"""What booter.netconfig raises."""

from booter.model.refusal import BadRequest, BooterError


class NetconfigError(BooterError):
    """The base of every error here. Its text names the cause."""


class NotOnNetwork(NetconfigError, LookupError):
    """The server or VM has no such address or NIC."""


class BadDocument(NetconfigError, BadRequest, ValueError):
    """It is not sysinfo, or not a VM's metadata."""


class LookupFailed(NetconfigError):
    """A service was not given, could not be asked, or does not know the UUID."""
