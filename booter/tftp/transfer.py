"""Sends one file to one client, in lock step."""

import asyncio
import io
import os
from pathlib import Path
from typing import BinaryIO

from asyncio_dgram.aio import DatagramClient

from booter.tftp import wire
from booter.tftp.wire import ErrorCode, Opcode, ReadRequest

SENDS_PER_PACKET = 6
MAX_NETASCII_BYTES = 1 << 20  # it is converted in memory, and meant for text


class TransferFailed(Exception):
    pass


class SizeProbe(Exception):
    """The client only wanted the size, as firmware does before the real request."""


async def send_file(
    client: DatagramClient, request: ReadRequest, content: Path | bytes, max_block_size: int
) -> int:
    """Returns the number of bytes sent."""
    if (file := _open(content, request.netascii)) is None:
        problem = f"netascii mode is limited to {MAX_NETASCII_BYTES >> 20} MiB; use octet (binary) mode"
        await client.send(wire.error_packet(ErrorCode.OTHER, problem))
        raise TransferFailed(problem)
    with file:
        terms = wire.negotiate(request, file.seek(0, os.SEEK_END), max_block_size)
        file.seek(0)
        if terms.option_ack:
            await _send_until_acked(client, terms.option_ack, 0, terms.timeout)
        block, data = 0, None
        while data is None or len(data) == terms.block_size:  # a short block, even an empty one, is the last
            block, data = block + 1, file.read(terms.block_size)
            await _send_until_acked(client, wire.data_packet(block, data), block, terms.timeout)
        return file.tell()


def _open(content: Path | bytes, netascii: bool) -> BinaryIO | None:
    """None for a file too large for netascii."""
    file = content.open("rb") if isinstance(content, Path) else io.BytesIO(content)
    if not netascii:
        return file
    with file:
        text = file.read(MAX_NETASCII_BYTES + 1)
    if len(text) > MAX_NETASCII_BYTES:
        return None
    return io.BytesIO(wire.to_netascii(text))


async def _send_until_acked(client: DatagramClient, packet: bytes, block: int, timeout: int) -> None:
    ack = wire.ack_packet(block)
    for _ in range(SENDS_PER_PACKET):
        await client.send(packet)
        try:
            async with asyncio.timeout(timeout):
                # Resending on an old ACK would double every packet from then on (RFC 1123 §4.2.3.1).
                while not (answer := (await client.recv())[0]).startswith(ack):
                    if wire.opcode_of(answer) == Opcode.ERROR:
                        if block == 0:
                            raise SizeProbe
                        text = answer[4:104].partition(b"\0")[0].decode("ascii", "replace")
                        raise TransferFailed(f"the client gave up at block {block}: {text}")
                return
        except TimeoutError:
            continue
    raise TransferFailed(f"block {block} was never acknowledged{_likely_cause(packet, block)}")


def _likely_cause(packet: bytes, block: int) -> str:
    if block > 1:
        return ""
    if len(packet) - len(wire.ack_packet(block)) > wire.DEFAULT_BLOCK_SIZE:
        return "; the small packet before it was, so the path's MTU is too low: lower server.tftp_block_size"
    return "; a firewall must let UDP through from booter's high ports"
