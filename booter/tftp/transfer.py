"""Sends one file to one client, a window of blocks at a time."""

import asyncio
import io
import os
import socket
from pathlib import Path
from typing import BinaryIO

from booter.tftp import wire
from booter.tftp.wire import ErrorCode, Opcode, ReadRequest, Terms

SENDS_PER_WINDOW = 6
MAX_NETASCII_BYTES = 1 << 20  # It is converted in memory, and meant for text.

_READ_AHEAD = 16 << 10
_MAX_ANSWER = 104  # with a hundred bytes of an error's text


class TransferFailed(Exception):
    """The client did not get the whole file."""


class SizeProbe(Exception):
    """The client only wanted the size, as firmware does before the real request."""


async def send_file(
    client: socket.socket, request: ReadRequest, content: Path | bytes, max_block_size: int
) -> int:
    """Sends the file, and returns its size in bytes. Raises TransferFailed or SizeProbe."""
    if (file := _open(content, request.netascii)) is None:
        problem = f"netascii mode is limited to {MAX_NETASCII_BYTES >> 20} MiB; use octet (binary) mode"
        client.send(wire.error_packet(ErrorCode.OTHER, problem))
        raise TransferFailed(problem)
    with file:
        terms = wire.negotiate(request, file.seek(0, os.SEEK_END), max_block_size)
        file.seek(0)
        await _Transfer(client, file, terms).run()
        return file.tell()


def _open(content: Path | bytes, netascii: bool) -> BinaryIO | None:
    """Opens the content, or returns None if it is too large for netascii."""
    file = content.open("rb", _READ_AHEAD) if isinstance(content, Path) else io.BytesIO(content)
    if not netascii:
        return file
    with file:
        text = file.read(MAX_NETASCII_BYTES + 1)
    if len(text) > MAX_NETASCII_BYTES:
        return None
    return io.BytesIO(wire.to_netascii(text))


class _Transfer:
    """One transfer. It answers ACKs in the reader's callback: waking a task costs more than a block."""

    def __init__(self, client: socket.socket, file: BinaryIO, terms: Terms) -> None:
        self._client, self._file, self._terms = client, file, terms
        self._loop = asyncio.get_running_loop()
        self._end: asyncio.Future[None] = self._loop.create_future()
        self._window = [terms.option_ack] if terms.option_ack else []  # sent, and not yet acknowledged
        self._first = 0 if terms.option_ack else 1  # the number of its first block
        self._is_all_read = False
        self._sends, self._sent_at = 0, 0.0

    async def run(self) -> None:
        if not self._window:
            self._fill_window()
        self._send_window()
        self._loop.add_reader(self._client, self._read_answer)
        try:
            while not self._end.done():
                if (left := self._sent_at + self._terms.timeout - self._loop.time()) > 0:
                    await asyncio.wait([self._end], timeout=left)
                elif self._sends < SENDS_PER_WINDOW:
                    self._send_window()
                else:
                    cause = _likely_cause(self._window[0], self._first)
                    raise TransferFailed(f"block {self._first} was never acknowledged{cause}")
            self._end.result()
        finally:
            self._loop.remove_reader(self._client)

    def _read_answer(self) -> None:
        if self._end.done():
            return
        try:
            self._take(self._client.recv(_MAX_ANSWER))
        except BlockingIOError:  # as after a bad checksum, select(2)
            return
        except (TransferFailed, SizeProbe, OSError) as error:
            self._end.set_exception(error)

    def _take(self, answer: bytes) -> None:
        if (block := wire.acked_block(answer)) is None:
            if wire.opcode_of(answer) == Opcode.ERROR:
                text = answer[4:].partition(b"\0")[0].decode("ascii", "replace")
                problem = f"the client gave up at block {self._first}: {text}"
                raise TransferFailed(problem) if self._first else SizeProbe
        # Resending on an old ACK would double every packet from then on (RFC 1123 §4.2.3.1).
        elif (count := (block - self._first) % 0x10000 + 1) <= len(self._window):
            del self._window[:count]  # What is left was lost, and starts the next window (RFC 7440 §4).
            self._first, self._sends = self._first + count, 0
            self._fill_window()
            if self._window:
                self._send_window()
            else:
                self._end.set_result(None)

    def _fill_window(self) -> None:
        window, size = self._window, self._terms.block_size
        while len(window) < self._terms.window and not self._is_all_read:
            data = self._file.read(size)
            window.append(wire.data_packet(self._first + len(window), data))
            self._is_all_read = len(data) < size  # A short block, even an empty one, is the last.

    def _send_window(self) -> None:
        self._sends, self._sent_at = self._sends + 1, self._loop.time()
        try:
            for packet in self._window:
                self._client.send(packet)
        except BlockingIOError:  # The link is full, which is a loss like any other.
            return


def _likely_cause(packet: bytes, block: int) -> str:
    if block > 1:
        return ""
    if len(packet) - len(wire.ack_packet(block)) > wire.DEFAULT_BLOCK_SIZE:
        return "; the small packet before it was, so the path's MTU is too low: lower server.tftp_block_size"
    return "; a firewall must let UDP through from booter's high ports"
