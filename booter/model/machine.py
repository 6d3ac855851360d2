"""What booter has learned or been told about a machine. Stored as JSON: a new field needs a default."""

from msgspec import Struct
from msgspec.structs import replace

from booter.model.addresses import Mac
from booter.model.platform import LOCAL_PLATFORM, USUAL_CPU, Platform

RETRY_SECONDS = 120.0  # of a boot whose end booter cannot see


class Seat(Struct, frozen=True, omit_defaults=True, gc=False):
    """Which node a machine is, where the site file does not say so by its MAC."""

    hostname: str
    port: tuple[str, str] | None = None  # where it took the seat
    is_by_rule: bool = False
    declared_mac: Mac | None = None  # the one in the site file that it was told to replace
    uuid: str | None = None  # its firmware's, which its other NICs send too
    twins: tuple[Mac, ...] = ()
    at: float = 0.0
    is_imported: bool = False  # by `booter import`; it yields to every name that the site file gives


class BootOrder(Struct, frozen=True, omit_defaults=True, gc=False):
    platform: str
    once: bool = False
    has_begun: bool = False  # the node has had its script
    lapses: float | None = None


HOLD = BootOrder(LOCAL_PLATFORM)  # keeps every installer from a machine's disks


class Install(Struct, frozen=True, omit_defaults=True, gc=False):
    platform: str
    then: str  # as the platform had it, so that no edit of the site file sends the node back


class Machine(Struct, frozen=True, omit_defaults=True, gc=False):
    """One that has only its MAC is not stored."""

    mac: Mac
    seat: Seat | None = None
    hostname: str | None = None  # under which it has its order or install
    uuid: str | None = None  # its firmware's; kept only where the site has an installer
    cpu: str = USUAL_CPU
    order: BootOrder | None = None
    running: str | None = None  # the installer or the ordered platform whose script it last had
    then: str | None = None  # that platform's, if it is an installer
    install: Install | None = None

    @property
    def is_blank(self) -> bool:
        return self == Machine(self.mac)

    @property
    def installed(self) -> str | None:
        return self.install.platform if self.install else None

    @property
    def hold(self) -> BootOrder | None:
        return HOLD if self.order and self.order.platform == LOCAL_PLATFORM and not self.order.once else None

    def reseated(self, seat: Seat | None) -> "Machine":
        """Under another name or none, which its order and its install go by too."""
        hostname = seat.hostname if seat and (self.order or self.install) else None
        return replace(self, seat=seat, hostname=hostname)

    def as_of(self, now: float) -> "Machine":
        has_lapsed = self.order and self.order.lapses is not None and self.order.lapses < now
        return replace(self, order=None) if has_lapsed else self

    def given_script(self, platform: Platform | None, *, is_followed: bool, now: float) -> "Machine":
        """None is its disk. `is_followed` says that booter will see the boot's last download."""
        order = self.order
        if order and not order.has_begun:
            lapses = now + RETRY_SECONDS if order.once and not is_followed else None
            order = replace(order, has_begun=True, lapses=lapses)
        if platform and (platform.then or order):
            return replace(self, order=order, running=platform.name, then=platform.then)
        return replace(self, order=order, running=None, then=None)

    def booted(self) -> "Machine":
        """It is past the point where firmware would try the same boot again."""
        return replace(self, order=None) if self.order and self.order.once and self.order.has_begun else self

    def done(self) -> "Machine":
        if self.running is None or self.then is None:
            return self.booted()
        order = None if self.order and self.order.has_begun else self.order  # else it came in meanwhile
        return replace(self, order=order, running=None, then=None, install=Install(self.running, self.then))


class Handover(Struct, frozen=True):
    """A machine has become a node."""

    mac: Mac
    hostname: str | None
    old_mac: Mac | None  # None if no machine was that node before
    is_installed: bool
