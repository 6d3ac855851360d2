"""A machine of the demo: it speaks DHCP, TFTP and HTTP as its firmware and then iPXE would."""

import asyncio
import random

import aiohttp
from msgspec import Struct

from booter.dhcp.wire import Message
from booter.model.addresses import Mac
from booter.tools.simulated.firmware import Options, discover, is_nak, request, with_classes
from booter.tools.simulated.relay import SimulatedRelay
from booter.tools.simulated.tftp import tftp_blocks

_OFFER_SECONDS = 1.0
_DISCOVERS = 2


class Booted(Struct, frozen=True):
    """What a machine was given on its way to the kernel."""

    downloads: list[bytes]  # the loader, the kernel and each initrd
    kernel_args: str


async def boot(
    mac: Mac, firmware: Options, relay: SimulatedRelay, tftp_port: int, step_seconds: float = 0.0
) -> Booted | None:
    """Boots one machine, or returns None if it gets no lease. `step_seconds` slows it down for people."""
    if (ack := await lease(mac, firmware, relay, step_seconds)) is None:
        return None
    # From the leased address, as a real node would: booter gives a script to its owner only.
    connector = aiohttp.TCPConnector(local_addr=(str(ack.yiaddr), 0))
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as http:

        async def get(url: str) -> bytes:
            await asyncio.sleep(step_seconds)
            async with http.get(url) as response:
                return await response.read()

        if (file := ack.file.decode()).startswith("http://"):
            loader = await get(file)
        else:
            await asyncio.sleep(step_seconds)
            blocks = tftp_blocks(file, (str(ack.siaddr), tftp_port), ack.yiaddr)
            loader = b"".join([block async for block in blocks])
        await asyncio.sleep(step_seconds)
        if (ack := await lease(mac, with_classes(firmware, "iPXE"), relay)) is None:
            return None
        lines = [line.split() for line in (await get(ack.file.decode())).decode().splitlines()]
        images = [words for words in lines if words[0] in ("kernel", "initrd")]
        return Booted([loader, *[await get(words[1]) for words in images]], " ".join(images[0][2:]))


async def lease(
    mac: Mac, identity: Options, relay: SimulatedRelay, step_seconds: float = 0.0
) -> Message | None:
    """Asks for a lease, and returns the ACK, or None if it gets none."""
    for _ in range(_DISCOVERS):
        try:
            offer = await asyncio.wait_for(
                relay.ask(discover(mac, random.getrandbits(32), identity)), _OFFER_SECONDS
            )
        except TimeoutError:
            continue
        await asyncio.sleep(step_seconds)
        if not is_nak(reply := await relay.ask(request(mac, offer, identity))):
            return reply
    return None
