"""The TFTP listener: one socket and one task per transfer."""

import asyncio
import socket
from collections import Counter
from contextlib import suppress

from booter.boot.resolver import BootFiles
from booter.journal.event import EventKind
from booter.model.addresses import Ip
from booter.model.refusal import Malformed
from booter.pxe.fetch import Denial, Fetch
from booter.pxe.firmware import PROBE
from booter.sockets import Arrival, Endpoint, UdpListener
from booter.tftp import wire
from booter.tftp.transfer import SizeProbe, TransferFailed, send_file
from booter.tftp.wire import ErrorCode, Opcode, ReadRequest

MAX_TRANSFERS = 2048
MAX_TRANSFERS_PER_CLIENT = 256

_IP_MTU = 14  # ip(7): that of the route to a connected socket's peer

_Key = tuple[Endpoint, bytes]  # who asked, and the request

_DENIALS = {
    Denial.NOT_FOUND: (ErrorCode.NOT_FOUND, "file not found"),
    Denial.FORBIDDEN: (ErrorCode.ACCESS_VIOLATION, "access denied"),
    Denial.UNAVAILABLE: (ErrorCode.OTHER, "the inventory is unavailable; try again"),
    Denial.FAILED: (ErrorCode.OTHER, "its template failed; see booter's log"),
}


class TftpServer:
    def __init__(self, sock: socket.socket, files: BootFiles) -> None:
        self._files = files
        self._transfers: dict[_Key, asyncio.Task[EventKind]] = {}
        self._asked_again: set[_Key] = set()
        self._per_client: Counter[str] = Counter()
        self._listener = UdpListener(sock, self._receive)

    async def close(self) -> None:
        self._listener.stop_reading()
        transfers = list(self._transfers.values())
        for transfer in transfers:
            transfer.cancel()
        await asyncio.gather(*transfers, return_exceptions=True)

    def _receive(self, packet: bytes, arrival: Arrival) -> None:
        host, key = arrival.source[0], (arrival.source, packet)
        if arrival.is_broadcast:
            return
        if key in self._transfers:  # It is a retransmit, unless it came just before a size probe ended.
            self._asked_again.add(key)
            return
        if wire.opcode_of(packet) == Opcode.WRITE:
            self._files.report(
                Fetch("tftp", Ip.parse(host), ""), EventKind.TFTP_DENIED, "booter takes no uploads"
            )
            self._refuse(arrival, ErrorCode.ACCESS_VIOLATION, "this server is read-only")
            return
        try:
            request = wire.parse_read_request(packet)
        except Malformed as error:
            self._files.report_malformed(host, str(error))
            if wire.opcode_of(packet) == Opcode.READ:  # Answering anything else could start a loop.
                self._refuse(arrival, ErrorCode.ILLEGAL_OPERATION, str(error))
            return
        fetch = Fetch("tftp", Ip.parse(host), request.name, PROBE.encode() in request.options)
        if len(self._transfers) >= MAX_TRANSFERS or self._per_client[host] >= MAX_TRANSFERS_PER_CLIENT:
            # Firmware retries after silence, but gives up for good after an error.
            limits = f"{MAX_TRANSFERS} transfers in all and {MAX_TRANSFERS_PER_CLIENT} per client"
            self._files.report(
                fetch, EventKind.TFTP_DEFERRED, f"at the limit of {limits}; the client will ask again"
            )
            return
        self._per_client[host] += 1
        self._transfers[key] = asyncio.create_task(self._serve(request, fetch, arrival))
        self._transfers[key].add_done_callback(lambda _: self._finish(key, arrival))

    def _finish(self, key: _Key, arrival: Arrival) -> None:
        transfer = self._transfers.pop(key)
        (host, _), packet = key
        self._per_client[host] -= 1
        if not self._per_client[host]:
            del self._per_client[host]
        if key in self._asked_again:
            self._asked_again.remove(key)
            if not transfer.cancelled() and transfer.result() is EventKind.TFTP_PROBE:
                self._receive(packet, arrival)

    def _refuse(self, arrival: Arrival, code: ErrorCode, message: str) -> None:
        with suppress(OSError):
            self._listener.reply(wire.error_packet(code, message), arrival.source, arrival)

    async def _serve(self, request: ReadRequest, fetch: Fetch, arrival: Arrival) -> EventKind:
        """Runs one transfer, and returns its outcome as the log names it."""
        content = await self._files.find(fetch)
        if isinstance(content, Denial):
            self._refuse(arrival, *_DENIALS[content])
            return EventKind.TFTP_DENIED
        outcome, problem, size = EventKind.TFTP_SENT, None, 0
        try:
            with _connect(arrival) as client, self._files.sending(fetch):
                size = await send_file(client, request, content, self._max_block_size(client, fetch.client))
        except SizeProbe:
            outcome = EventKind.TFTP_PROBE
        except (TransferFailed, OSError) as error:
            outcome, problem = EventKind.TFTP_FAILED, str(error)
        self._files.report(fetch, outcome, problem, size=size)
        return outcome

    def _max_block_size(self, client: socket.socket, ip: Ip) -> int:
        site = self._files.site
        network = site.topology.network_at(ip)
        mtus = client.getsockopt(socket.IPPROTO_IP, _IP_MTU), network.mtu if network else None
        return min(site.server.tftp_block_size, *(mtu - wire.HEADERS_SIZE for mtu in mtus if mtu))


def _connect(arrival: Arrival) -> socket.socket:
    """Opens a new port on the address that was asked, which hears only that client (RFC 1350 §4)."""
    sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        sock.bind((str(arrival.local), 0))
        sock.connect(arrival.source)
    except OSError:
        sock.close()
        raise
    sock.setblocking(False)
    return sock
