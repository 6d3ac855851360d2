"""Sends ICMP echo requests (RFC 792, RFC 4443) without blocking the event loop.

icmplib and aioping open a socket for each ping. Every raw socket is handed every reply, so a hall of new
machines would cost quadratic time. Here all pings of one IP version share a socket.
"""

import asyncio
import errno
import secrets
import socket
import struct
from contextlib import suppress
from typing import Protocol

from booter.model.addresses import Ip
from booter.model.refusal import BooterError

WAIT_SECONDS = 1.0
ECHOES = 2  # A router may drop the first while it resolves the address.
MAX_IN_FLIGHT = 2048
SEND_TIMEOUT_SECONDS = 15.0

_SEND_RETRY_SECONDS = 0.05
_BUFFER_BYTES = 8 << 20  # Linux cuts this down to net.core.rmem_max and wmem_max.
_READS_PER_WAKEUP = 256
_HEADER = struct.Struct("!BBHHH")  # type, code, checksum, identifier, sequence number
_PROTOCOL = {socket.AF_INET: socket.IPPROTO_ICMP, socket.AF_INET6: socket.IPPROTO_ICMPV6}
_REQUEST = {socket.AF_INET: 8, socket.AF_INET6: 128}
_REPLY = {socket.AF_INET: 0, socket.AF_INET6: 129}
# Linux gives EINVAL for a blackhole route, and EACCES for a prohibit route or a broadcast address.
_NO_WAY_THERE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL, errno.EINVAL, errno.EACCES)


class CannotPing(BooterError):
    """The echo request did not leave this host, so the lack of a reply would mean nothing."""


class Pinger(Protocol):
    def open(self) -> None:
        """Gets ready to ping. Raises CannotPing."""

    async def answers(self, ip: Ip) -> bool:
        """Says whether that address answers a ping. Raises CannotPing."""

    def close(self) -> None: ...


class IcmpPinger:
    """Pings over a datagram socket where the system allows one, and otherwise over a raw socket."""

    def __init__(self) -> None:
        self._sockets: dict[socket.AddressFamily, socket.socket] = {}
        self._pings: dict[Ip, asyncio.Task[bool]] = {}
        self._replies: dict[Ip, tuple[bytes, asyncio.Event]] = {}
        self._slots = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._sending = asyncio.Lock()  # Those who wait for the send buffer keep their order.
        self._identifier = secrets.randbits(16)

    def open(self) -> None:
        self._socket(socket.AF_INET)

    async def answers(self, ip: Ip) -> bool:
        """Says whether that address answers. Those who ask about one address at once share a ping."""
        if (ping := self._pings.get(ip)) is None:
            ping = self._pings[ip] = asyncio.create_task(self._ping(ip))
            ping.add_done_callback(lambda done: done.cancelled() or done.exception())  # Nobody may be left.
        return await asyncio.shield(ping)

    def close(self) -> None:
        for ping in self._pings.values():
            ping.cancel()
        while self._sockets:
            _, sock = self._sockets.popitem()
            asyncio.get_running_loop().remove_reader(sock)
            sock.close()

    async def _ping(self, ip: Ip) -> bool:
        token, replied = self._replies[ip] = secrets.token_bytes(8), asyncio.Event()
        try:
            async with self._slots:
                for sequence in range(ECHOES):
                    if not await self._send(ip, sequence, token):
                        break
                    with suppress(TimeoutError):
                        async with asyncio.timeout(WAIT_SECONDS / ECHOES):
                            return await replied.wait()
            return replied.is_set()
        finally:
            del self._pings[ip], self._replies[ip]

    async def _send(self, ip: Ip, sequence: int, token: bytes) -> bool:
        """Sends one echo request. Returns False if this host has no route to the address."""
        family = socket.AF_INET if ip.is_v4 else socket.AF_INET6
        if (sock := self._socket(family)) is None:
            return False
        request = _echo_request(family, self._identifier, sequence, token)
        try:
            async with asyncio.timeout(SEND_TIMEOUT_SECONDS), self._sending:
                # Requests to absent neighbours fill the send buffer until ARP gives up on them, after 3 s.
                while not _try_to_send(sock, request, ip):
                    await asyncio.sleep(_SEND_RETRY_SECONDS)
        except TimeoutError:
            raise CannotPing(
                f"booter cannot ping {ip}: its send buffer is full; raise net.core.wmem_max"
            ) from None
        except OSError as error:
            if error.errno in _NO_WAY_THERE:
                return False
            raise CannotPing(
                f"booter cannot ping {ip}: {error.strerror}; let ICMP echoes through this host's firewall"
            ) from error
        return True

    def _socket(self, family: socket.AddressFamily) -> socket.socket | None:
        """Returns the socket for that IP version, or None on a host that lacks the version."""
        if family in self._sockets:
            return self._sockets[family]
        try:
            try:
                sock = socket.socket(family, socket.SOCK_DGRAM, _PROTOCOL[family])
            except OSError:
                sock = socket.socket(family, socket.SOCK_RAW, _PROTOCOL[family])
        except OSError as error:
            if error.errno == errno.EAFNOSUPPORT:
                return None
            raise CannotPing(
                f"booter cannot open an ICMP socket: {error.strerror}; grant it CAP_NET_RAW, as "
                "systemd/booter.service does, or put its group in net.ipv4.ping_group_range"
            ) from error
        sock.setblocking(False)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        asyncio.get_running_loop().add_reader(sock, self._read, sock)
        self._sockets[family] = sock
        return sock

    def _read(self, sock: socket.socket) -> None:
        family = sock.family
        has_ip_header = family == socket.AF_INET and sock.type == socket.SOCK_RAW
        for _ in range(_READS_PER_WAKEUP):
            try:
                data, source = sock.recvfrom(128)
            except OSError:
                return
            message = data[(data[0] & 0x0F) * 4 :] if has_ip_header else data
            if len(message) < _HEADER.size or message[0] != _REPLY[family]:
                continue
            # A reply counts only from the address that was asked, and only with that ping's random data.
            with suppress(KeyError, ValueError):
                token, replied = self._replies[Ip.parse(source[0])]
                if message[_HEADER.size :].startswith(token):
                    replied.set()


def _try_to_send(sock: socket.socket, request: bytes, ip: Ip) -> bool:
    """Sends the request, or returns False if the kernel has no room for it now."""
    try:
        sock.sendto(request, (str(ip), 0))
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.ENOBUFS):
            return False
        raise
    return True


def _echo_request(family: socket.AddressFamily, identifier: int, sequence: int, data: bytes) -> bytes:
    """Builds the message, with RFC 1071's checksum. For ICMPv6 the kernel puts its own in that place."""
    unsummed = _HEADER.pack(_REQUEST[family], 0, 0, identifier, sequence) + data
    total = sum(word for (word,) in struct.iter_unpack("!H", unsummed))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return _HEADER.pack(_REQUEST[family], 0, total ^ 0xFFFF, identifier, sequence) + data
