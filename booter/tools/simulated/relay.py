"""A simulated top-of-rack relay."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

import asyncio_dgram
from asyncio_dgram.aio import DatagramServer
from msgspec.structs import replace

from booter.dhcp.wire import Message, Op, Option, decode, encode
from booter.model.addresses import Ip
from booter.model.refusal import Malformed
from booter.relay82.suboptions import SubOption, join_suboptions
from booter.sockets import Endpoint


class SimulatedRelay:
    def __init__(self, sock: DatagramServer, address: Ip, ids: dict[int, bytes], server: Endpoint) -> None:
        self._sock = sock
        self._address = address
        self._server = server
        # Without root it cannot have port 67, and says so with the source port sub-option.
        self._option = join_suboptions([*ids.items(), (SubOption.SOURCE_PORT, b"")])
        self._waiting: dict[tuple[bytes, int], asyncio.Future[Message]] = {}

    @classmethod
    @asynccontextmanager
    async def running(
        cls, address: Ip, ids: dict[int, bytes], server: Endpoint
    ) -> AsyncIterator["SimulatedRelay"]:
        """Runs a relay on that address. `ids` are the sub-options of its option 82."""
        with closing(await asyncio_dgram.bind((str(address), 0))) as sock:
            relay = cls(sock, address, ids, server)
            delivery = asyncio.create_task(relay._deliver())
            try:
                yield relay
            finally:
                delivery.cancel()

    async def ask(self, request: Message) -> Message:
        """Forwards a node's broadcast, and waits for the reply to it."""
        key = request.chaddr, request.xid
        self._waiting[key] = asyncio.get_running_loop().create_future()
        relayed = replace(
            request, giaddr=self._address, options=request.options | {Option.RELAY_INFO: self._option}
        )
        try:
            await self._sock.send(encode(relayed), self._server)
            return await self._waiting[key]
        finally:
            del self._waiting[key]

    async def _deliver(self) -> None:
        while True:
            with suppress(Malformed):
                reply = decode((await self._sock.recv())[0])
                waiting = self._waiting.get((reply.chaddr, reply.xid))
                # Like a real relay, it cannot place a reply that lacks its own option 82.
                is_ours = reply.op == Op.REPLY and reply.options.get(Option.RELAY_INFO) == self._option
                if is_ours and waiting and not waiting.done():
                    waiting.set_result(reply)
