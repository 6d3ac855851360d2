"""A cause as the page tells it: what is wrong, why, and the fix."""

import re

from msgspec import Struct

from booter.explain.causes import Cause
from booter.model.refusal import Reason

SILENT_RELAY = "silent-relay"

_SEE_CONSOLE = "read the error on the node's console"

# Each cause's title, and the fix for when its message names none.
WORDING: dict[str, tuple[str, str | None]] = {
    Reason.UNKNOWN_RACK: ("Requests from an unknown rack", None),
    Reason.RACK_CONFLICT: ("The relay names another rack", None),
    Reason.MOVED_RACK: ("Turned up in another rack", None),
    Reason.POOL_EXHAUSTED: ("The pool is full", None),
    Reason.WRONG_SUBNET: ("On the wrong subnet", None),
    Reason.WRONG_ADDRESS: ("Asked for an address that it cannot have", "let it ask anew"),
    Reason.ADDRESS_TAKEN: ("Asked for an address that is taken", "let it ask anew"),
    Reason.UNKNOWN_NODE: ("Not a known node", None),
    Reason.UNTRUSTED_RELAY: ("The relay is not trusted", None),
    Reason.OTHER_SERVER: ("Chose another DHCP server", "stop that server, unless it belongs there"),
    Reason.INVENTORY_UNAVAILABLE: ("The inventory is unavailable", "mend that service, or free the disk"),
    Reason.OVERLOADED: ("booter is overloaded", "stop the flood at the source that the log names"),
    Reason.NO_KERNEL_FOR_ARCH: ("No kernel for this architecture", None),
    Reason.MALFORMED: ("Damaged requests", "capture the relay's packets, and read them with 'booter replay'"),
    Cause.NEVER_HEARD: ("No request has arrived", None),
    Cause.WRONG_RACK: ("Placed in the wrong rack", None),
    Cause.NO_ROUTE_BACK: ("No route back to the relay", None),
    Cause.OFFER_NOT_TAKEN: ("Offers are not taken up", "check the way back to the node"),
    Cause.LEFT_TO_PEER: ("Another head has not told the outcome", None),
    Cause.NOTHING_TO_BOOT: ("Nothing to boot", "check boot.platform and the loaders with 'booter check'"),
    Cause.NO_GATEWAY: ("The network has no gateway", None),
    Cause.LOADER_NOT_FETCHED: (
        "The loader is not fetched",
        "open that port towards the head node, and check the network's gateway",
    ),
    Cause.LOADER_SILENT: ("The loader went silent", _SEE_CONSOLE),
    Cause.SCRIPT_NOT_FETCHED: (
        "The script is not fetched",
        "open that port towards the head node, and check the network's gateway",
    ),
    Cause.KERNEL_NOT_FETCHED: ("The kernel is not fetched", _SEE_CONSOLE),
    Cause.INITRD_NOT_FETCHED: ("The initrd is not fetched", _SEE_CONSOLE),
    Cause.FILE_MISSING: ("A boot file is missing", "put the file there, which needs no reload"),
    Cause.FILE_DENIED: ("A boot file was denied", "check its permissions, and server.node_files"),
    Cause.TEMPLATE_FAILED: ("A template failed", "mend that line, and try it with 'booter check'"),
    Cause.TRANSFER_FAILED: ("A transfer broke off", "check the firewalls and the MTU on the way"),
    Cause.PORT_CLASH: ("Another machine has its port's name", None),
    Cause.WAITS_FOR_ORDER: ("Waits for an install order", None),
    Cause.INSTALL_FAILED: ("The install has failed", None),
    Cause.ADDRESS_IN_USE: ("Its address is in use", "find what else answers ARP for that address"),
    SILENT_RELAY: ("A relay is silent", None),
}

# booter's messages give the cause, a semicolon, and then what to do.
_FIX_BEGINS = re.compile(
    r"; (?=(?:add|boot|check|correct|declare|free|give|if|install|power-cycle|put|restore|run|see|set"
    r"|shorten|to try) )"
)


class Advice(Struct, frozen=True):
    cause: str
    title: str
    why: str
    fix: str | None


def advice_on(cause: str, message: str) -> Advice:
    title, usual_fix = WORDING.get(cause, (cause, None))
    why, *fix = _FIX_BEGINS.split(message, maxsplit=1)
    return Advice(cause, title, why, fix[0] if fix else usual_fix)
