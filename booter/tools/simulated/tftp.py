"""A TFTP client, as firmware has one. The caller sets the deadline."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import closing
from typing import cast

import asyncio_dgram

from booter.model.addresses import Ip
from booter.model.refusal import BooterError
from booter.model.site import MAX_TFTP_BLOCK_SIZE
from booter.sockets import Endpoint
from booter.tftp import wire
from booter.tftp.wire import Opcode


async def tftp_blocks(name: str, server: Endpoint, source: Ip, *flags: str) -> AsyncIterator[bytes]:
    """Downloads a file from the address `source`, and yields its blocks. Each flag is sent as an option."""
    sent = Opcode.READ.to_bytes(2) + b"%s\0octet\0blksize\0%d\0" % (name.encode(), MAX_TFTP_BLOCK_SIZE)
    sent += b"".join(b"%s\0%d\0" % (flag.encode(), 1) for flag in flags)  # RFC 2347 lets a server ignore it
    block, size, peer = 0, wire.DEFAULT_BLOCK_SIZE, None
    with closing(await asyncio_dgram.bind((str(source), 0))) as sock:
        while True:
            await sock.send(sent, peer or server)
            try:
                async with asyncio.timeout(wire.DEFAULT_TIMEOUT_SECONDS):
                    packet, sender = cast(tuple[bytes, Endpoint], await sock.recv())
            except TimeoutError:
                continue
            if sender[0] != server[0] or peer not in (None, sender):
                continue
            peer = sender
            if wire.opcode_of(packet) == Opcode.ERROR:
                raise BooterError(f"TFTP refused {name}: {packet[4:-1].decode(errors='replace')}")
            if wire.opcode_of(packet) == Opcode.OPTION_ACK and not block:
                agreed = packet.lower().partition(b"blksize\0")[2].partition(b"\0")[0][:5]
                size = int(agreed) if agreed.isdigit() else size
                sent = wire.ack_packet(0)
            elif packet.startswith(wire.data_packet(block + 1, b"")):
                block += 1
                sent = wire.ack_packet(block)
                yield packet[4:]
                if len(packet[4:]) < size:
                    await sock.send(sent, peer)
                    return
