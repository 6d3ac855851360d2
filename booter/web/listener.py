"""Runs an aiohttp application on a socket, with a bound on its connections."""

import asyncio
import socket
from collections.abc import Callable
from typing import cast

from aiohttp import web

IDLE_SECONDS = 75
STALLED_SECONDS = 120  # a client that stops reading, or vanishes, in mid-download
STOP_GRACE_SECONDS = 1.0
BACKLOG = 4096

_FULL = b"HTTP/1.1 503 Too Many Connections\r\nRetry-After: 5\r\nContent-Length: 0\r\n\r\n"


class _Gate(asyncio.Protocol):
    """Decides once a connection is made: by then aiohttp has counted all those before it."""

    def __init__(self, admit: Callable[[asyncio.Transport], None]) -> None:
        self._admit = admit

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._admit(cast(asyncio.Transport, transport))


class HttpListener:
    def __init__(self, app: web.Application, max_connections: int, on_full: Callable[[str], None]) -> None:
        self._runner = web.AppRunner(
            app, access_log=None, keepalive_timeout=IDLE_SECONDS, shutdown_timeout=STOP_GRACE_SECONDS
        )
        self._max_connections = max_connections
        self._on_full = on_full
        self._server: asyncio.Server | None = None

    async def start(self, sock: socket.socket) -> None:
        await self._runner.setup()
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_SECONDS * 1000)
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Gate(self._admit), sock=sock, backlog=BACKLOG
        )

    async def close(self) -> None:
        if self._server:
            self._server.close()
        await self._runner.cleanup()

    def _admit(self, transport: asyncio.Transport) -> None:
        server = cast(web.Server, self._runner.server)
        if len(server.connections) < self._max_connections:
            handler = server()
            transport.set_protocol(handler)
            handler.connection_made(transport)
        else:
            self._on_full(f"an HTTP connection was turned away at the limit of {self._max_connections}")
            transport.write(_FULL)
            transport.close()
