"""A simulated machine: it speaks DHCP, TFTP and HTTP as its firmware and then iPXE would."""

import asyncio
import random
from contextlib import closing

import aiohttp
import asyncio_dgram
from msgspec import Struct

from booter.dhcp.wire import BROADCAST_FLAG, Message, MessageType, Op, Option
from booter.model.addresses import Mac
from booter.model.refusal import BooterError
from booter.tftp import wire as tftp
from booter.tools.demo.relay import Relay

Options = dict[int, bytes]

BIOS: Options = {Option.VENDOR_CLASS: b"PXEClient:Arch:00000:UNDI:002001", Option.CLIENT_ARCH: b"\x00\x00"}
UEFI_PXE: Options = {
    Option.VENDOR_CLASS: b"PXEClient:Arch:00007:UNDI:003000",
    Option.CLIENT_ARCH: b"\x00\x07",
}
UEFI_HTTP: Options = {
    Option.VENDOR_CLASS: b"HTTPClient:Arch:00016:UNDI:003000",
    Option.CLIENT_ARCH: b"\x00\x10",
}
_IPXE: Options = {Option.USER_CLASS: b"iPXE"}

_OFFER_SECONDS = 1.0
_DISCOVERS = 2


class Booted(Struct, frozen=True):
    downloads: list[bytes]  # the loader, the kernel and each initrd
    kernel_args: str


async def boot(mac: Mac, firmware: Options, relay: Relay, tftp_port: int) -> Booted | None:
    """None if no server made an offer."""
    if (ack := await _lease(mac, firmware, relay)) is None:
        return None
    # From the leased address, as a real node would: booter gives a script to its owner only.
    connector = aiohttp.TCPConnector(local_addr=(str(ack.yiaddr), 0))
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as http:

        async def get(url: str) -> bytes:
            async with http.get(url) as response:
                return await response.read()

        file = ack.file.decode()
        loader = await (get(file) if file.startswith("http://") else _tftp_get(ack, tftp_port))
        if (ack := await _lease(mac, firmware | _IPXE, relay)) is None:
            return None
        lines = [line.split() for line in (await get(ack.file.decode())).decode().splitlines()]
        images = [words for words in lines if words[0] in ("kernel", "initrd")]
        return Booted([loader, *[await get(words[1]) for words in images]], " ".join(images[0][2:]))


async def _lease(mac: Mac, identity: Options, relay: Relay) -> Message | None:
    def message(xid: int, kind: MessageType, extra: Options) -> Message:
        options = {Option.MESSAGE_TYPE: bytes([kind]), **extra, **identity}
        chaddr = bytes.fromhex(mac.replace(":", ""))
        return Message(op=Op.REQUEST, xid=xid, chaddr=chaddr, flags=BROADCAST_FLAG, options=options)

    for _ in range(_DISCOVERS):
        xid = random.getrandbits(32)
        try:
            offer = await asyncio.wait_for(relay.ask(message(xid, MessageType.DISCOVER, {})), _OFFER_SECONDS)
        except TimeoutError:
            continue
        choice: Options = {
            Option.SERVER_ID: offer.options[Option.SERVER_ID],
            Option.REQUESTED_ADDRESS: offer.yiaddr.packed,
        }
        reply = await relay.ask(message(xid, MessageType.REQUEST, choice))
        if reply.options[Option.MESSAGE_TYPE][0] == MessageType.ACK:
            return reply
    return None


async def _tftp_get(ack: Message, port: int) -> bytes:
    with closing(await asyncio_dgram.bind((str(ack.yiaddr), 0))) as sock:
        await sock.send(tftp.Opcode.READ.to_bytes(2) + ack.file + b"\0octet\0", (str(ack.siaddr), port))
        blocks: list[bytes] = []
        while not blocks or len(blocks[-1]) == tftp.DEFAULT_BLOCK_SIZE:
            packet, server = await sock.recv()
            if tftp.opcode_of(packet) == tftp.Opcode.ERROR:
                raise BooterError(f"TFTP refused {ack.file!r}: {packet[4:-1]!r}")
            if packet.startswith(tftp.data_packet(len(blocks) + 1, b"")):
                blocks.append(packet[4:])
            await sock.send(tftp.ack_packet(len(blocks)), server)
        return b"".join(blocks)
