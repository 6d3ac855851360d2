"""A simulated top-of-rack relay."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

import asyncio_dgram
from asyncio_dgram.aio import DatagramServer
from msgspec.structs import replace

from booter.dhcp.wire import Message, Option, decode, encode
from booter.model.addresses import Ip
from booter.relay82.suboptions import SubOption
from booter.sockets import Endpoint


class Relay:
    def __init__(self, sock: DatagramServer, address: Ip, circuit_id: str, server: Endpoint) -> None:
        self._sock = sock
        self._address = address
        self._server = server
        # Without root it cannot have port 67, and says so with the source port sub-option.
        self._option = bytes(
            [SubOption.CIRCUIT_ID, len(circuit_id), *circuit_id.encode(), SubOption.SOURCE_PORT, 0]
        )
        self._ports: dict[bytes, asyncio.Queue[Message]] = {}

    @classmethod
    @asynccontextmanager
    async def running(cls, address: Ip, circuit_id: str, server: Endpoint) -> AsyncIterator["Relay"]:
        with closing(await asyncio_dgram.bind((str(address), 0))) as sock:
            relay = cls(sock, address, circuit_id, server)
            delivery = asyncio.create_task(relay._deliver())
            try:
                yield relay
            finally:
                delivery.cancel()

    async def ask(self, request: Message) -> Message:
        """Forward a node's broadcast, and wait for the reply to it."""
        port = self._ports.setdefault(request.chaddr, asyncio.Queue())
        relayed = replace(
            request, giaddr=self._address, options=request.options | {Option.RELAY_INFO: self._option}
        )
        await self._sock.send(encode(relayed), self._server)
        while (reply := await port.get()).xid != request.xid:
            pass
        return reply

    async def _deliver(self) -> None:
        while True:
            reply = decode((await self._sock.recv())[0])
            # Like a real relay, it cannot place a reply that lacks its own option 82.
            if reply.options.get(Option.RELAY_INFO) == self._option and reply.chaddr in self._ports:
                self._ports[reply.chaddr].put_nowait(reply)
