"""`booter probe`."""

import asyncio
import socket
import sys
from collections.abc import Callable
from typing import Any

import click
import msgspec

from booter.cli import output
from booter.cli.client import ask
from booter.cli.options import F, Options, with_options
from booter.config import values
from booter.model.addresses import Ip, Mac
from booter.model.nic_tag import ADMIN
from booter.model.refusal import BooterError
from booter.pxe.firmware import PROBE_MAC
from booter.relay82.suboptions import SubOption
from booter.sockets import address_towards
from booter.tools.simulated.firmware import BIOS, UEFI_HTTP, UEFI_PXE

_FIRMWARES = {"bios": BIOS, "uefi": UEFI_PXE, "uefi-http": UEFI_HTTP}
_NO_LINK = Ip.parse("192.0.0.8")  # the dummy address of RFC 7600, which is in nobody's network
_MAX_ID_BYTES = 100


def _id(text: str) -> bytes:
    value = bytes.fromhex(text[4:]) if text.startswith("hex:") else text.encode()
    if not 0 < len(value) <= _MAX_ID_BYTES:
        raise ValueError(f"an id has 1 to {_MAX_ID_BYTES} bytes")
    return value


def _server(text: str) -> tuple[Ip, int]:
    host, has_port, port = text.strip().partition(":")
    if has_port and not (port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError("write it as HOST or HOST:PORT")
    try:
        return Ip.parse(socket.gethostbyname(values.dns_name(host))), int(port or 67)
    except OSError as error:
        raise BooterError(f"cannot look up {host}: {error.strerror}") from error


def _read_with(
    parse: Callable[[str], object],
) -> Callable[[click.Context, click.Parameter, str | None], object]:
    def read(_: click.Context, __: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    return read


def _option(
    name: str, metavar: str, parse: Callable[[str], object], text: str, **more: Any
) -> Callable[[F], F]:
    return click.option(name, metavar=metavar, callback=_read_with(parse), help=text, **more)


@click.command()
@click.argument("server", required=False, callback=_read_with(_server))
@_option("--rack", "ID", _id, "Be in this rack, wherever this host is.")
@_option("--circuit-id", "ID", _id, "Send this circuit id: text, or hex: and digits.")
@_option("--remote-id", "ID", _id, "Send this remote id.")
@_option("--link", "IP", values.ipv4, "Send this link selection: an address in the rack's subnet.")
@_option("--giaddr", "IP", values.ipv4, "Relay from this address of this host.")
@_option("--mac", "MAC", values.mac, "Be this node.", default=PROBE_MAC, show_default=True)
@click.option(
    "--firmware",
    type=click.Choice(list(_FIRMWARES), case_sensitive=False),
    default="uefi",
    show_default=True,
    help="Boot as this firmware does.",
)
@click.option("--lease", is_flag=True, help="Take the address, which also tests the database.")
@click.option("--tftp-port", type=click.IntRange(1, 65535), metavar="PORT", help="If it is not 69.")
@click.option(
    "--timeout",
    type=click.FloatRange(0.1, 3600),
    default=10.0,
    metavar="SECONDS",
    help="For each step; 10 by default.",
)
@with_options
def probe(
    options: Options,
    server: tuple[Ip, int] | None,
    rack: bytes | None,
    circuit_id: bytes | None,
    remote_id: bytes | None,
    link: Ip | None,
    giaddr: Ip | None,
    mac: Mac,
    firmware: str,
    lease: bool,
    tftp_port: int | None,
    timeout: float,
) -> None:
    """Play a relay and a node against a server, up to the kernel.

    SERVER is HOST or HOST:PORT; by default it is the site file's. The exit status is 1 if a step fails.
    """
    from booter.tools import probe as tool  # loads aiohttp

    if rack and circuit_id:
        raise click.UsageError("--rack is sent as the circuit id; give one of the two")
    if server is None:
        server, site_tftp_port, first_rack = _from_site_file(options)
        tftp_port = tftp_port or site_tftp_port
        rack = rack or (None if circuit_id or remote_id or link or giaddr else first_rack)
    if (source := giaddr or address_towards(server[0])) is None:
        raise BooterError(f"this host has no route to {server[0]}")
    # This host may be on another rack's network, or the site-wide one, which would contradict the ids.
    link = link or (_NO_LINK if (rack or circuit_id or remote_id) and not giaddr else None)
    ids = {
        SubOption.CIRCUIT_ID: rack or circuit_id,
        SubOption.REMOTE_ID: remote_id,
        SubOption.LINK_SELECTION: link.packed if link else None,
    }
    plan = tool.ProbePlan(
        server=server[0],
        dhcp_port=server[1],
        tftp_port=tftp_port or 69,
        giaddr=source,
        ids={code: value for code, value in ids.items() if value},
        mac=mac,
        rack=rack.decode(errors="replace") if rack else None,
        identity=_FIRMWARES[firmware],
        takes_lease=lease,
        seconds=timeout,
    )
    steps = asyncio.run(tool.probe(plan))
    if options.json:
        output.print_json(
            {"ok": steps[-1].ok, "server": str(server[0]), "mac": mac, "steps": msgspec.to_builtins(steps)}
        )
    else:
        rows = ([step.step, "ok" if step.ok else "FAILED", f"{step.ms:.1f}", step.result] for step in steps)
        output.print_table(["STEP", "STATUS", "MS", "RESULT"], rows)
    sys.exit(0 if steps[-1].ok else 1)


def _from_site_file(options: Options) -> tuple[tuple[Ip, int], int, bytes | None]:
    """Returns the server, its TFTP port, and the first rack that gives leases."""
    site = options.load_site()
    ports = {"dhcp": site.server.dhcp_port, "tftp": site.server.tftp_port}
    if not all(ports.values()):  # only the daemon knows what port 0 has become
        ports = ask(site.server.state_dir, "GET", "/v1/status")["ports"]
    racks = (
        rack.id.encode() for rack in site.topology.racks.values() if site.topology.dhcp_networks(rack, ADMIN)
    )
    return (site.server.address, ports["dhcp"]), ports["tftp"], next(racks, None)
