"""What is to become of a request."""

from msgspec import Struct

from booter.dhcp.wire import MessageType
from booter.model.addresses import NO_IP, Ip
from booter.model.identity import Replacement
from booter.model.lease import ClientLink
from booter.model.node import Node
from booter.model.refusal import Refusal
from booter.model.site import Site


class Decision(Struct, frozen=True):
    site: Site
    place: ClientLink | None = None
    reply: MessageType | None = None  # None is silence
    ip: Ip = NO_IP  # the client's address, for an OFFER or an ACK
    refusal: Refusal | None = None
    remark: str | None = None  # something that the operator should look into
    node: Node | None = None  # which the client is, or will be with its ACK
    platform: str | None = None  # what the site has its firmware boot
    replacement: Replacement | None = None
    is_clash: bool = False  # The remark says why the client is not the node of its port.
    peer: Ip | None = None  # the other head node that the client has chosen
