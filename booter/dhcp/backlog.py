"""Queues the datagrams that have been read but not yet decoded. It uses no socket and no clock.

The kernel's buffer serves the oldest first and drops the newest, so behind a flood a real node
would wait longest or not be heard. Here, once booter is behind, the newest client goes first.
Before it comes one that has just had an offer, or the work on that offer would be lost.
One client's datagrams always keep their order.
"""

from collections import OrderedDict
from collections.abc import Callable

from msgspec import Struct

from booter.dhcp.wire import client_of, looks_like_request
from booter.sockets import Arrival

MAX_DATAGRAMS = 10_000
MAX_EXPECTED = 10_000
BEHIND_SECONDS = 0.1
STALE_SECONDS = 5.0  # By this time its client has asked again (RFC 2131 §4.1).
# A retransmission moves its client to the newest end of the queue, but only this many times.
_MAX_REPEATS = 8


class Datagram(Struct, frozen=True, gc=False):
    data: bytes
    arrival: Arrival
    at: float


class Backlog:
    """Serves the oldest client first, but the newest once booter is behind, since that one still waits."""

    def __init__(self, on_drop: Callable[[Datagram], None]) -> None:
        self.size = 0
        self._on_drop = on_drop
        self._clients: OrderedDict[bytes, list[Datagram]] = OrderedDict()  # The oldest comes first.
        self._expected: OrderedDict[bytes, None] = OrderedDict()
        # These are the expected clients whose REQUEST has arrived.
        self._urgent: OrderedDict[bytes, None] = OrderedDict()

    def expect(self, client: bytes) -> None:
        """Notes that a client has had an offer, so that its REQUEST goes first when booter is behind."""
        self._expected[client] = None
        if len(self._expected) > MAX_EXPECTED:
            self._expected.popitem(last=False)

    def add(self, datagram: Datagram) -> None:
        if self.size >= MAX_DATAGRAMS:
            self._on_drop(self._pop(next(iter(self._clients))))
        client = client_of(datagram.data)
        if waiting := self._clients.get(client):
            if len(waiting) < _MAX_REPEATS:
                self._clients.move_to_end(client)
            waiting.append(datagram)
        else:
            self._clients[client] = [datagram]
        if client in self._expected and looks_like_request(datagram.data):
            self._urgent[client] = self._expected.pop(client)
        self.size += 1

    def take(self, now: float) -> Datagram | None:
        while self._clients:
            client = next(iter(self._clients))
            if BEHIND_SECONDS < now - self._clients[client][0].at <= STALE_SECONDS:
                client = next(iter(self._urgent) if self._urgent else reversed(self._clients))
            datagram = self._pop(client)
            if now - datagram.at <= STALE_SECONDS:
                return datagram
            self._on_drop(datagram)
        return None

    def _pop(self, client: bytes) -> Datagram:
        waiting = self._clients[client]
        if len(waiting) == 1:
            del self._clients[client]
            self._urgent.pop(client, None)
        self.size -= 1
        return waiting.pop(0)
