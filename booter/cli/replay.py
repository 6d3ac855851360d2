"""`booter replay`."""

import asyncio
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click
import msgspec

from booter.cli import output
from booter.cli.options import Options, with_options

# Fixed, so that a row is printed before the next is read.
_WIDTHS = {"frame": 6, "mac": 17, "type": 8, "circuit_id": 16, "rack": 6, "reply": 5, "ip": 15}


@click.command()
@click.argument("capture", type=click.Path(path_type=Path, readable=False, allow_dash=True))
@with_options
def replay(options: Options, capture: Path) -> None:
    """Show what this site would answer to a capture's requests.

    CAPTURE is a pcap or pcapng file, gzipped or not, or - for standard input. Nothing is sent or changed.
    """
    from booter.tools.replay import rows  # loads scapy and aiohttp
    from booter.tools.replay.capture import dhcp_requests, read_frames

    def warn(warning: str) -> None:
        output.print_warnings([warning])

    site = options.load_site()
    captured = read_frames(Path("/dev/stdin") if str(capture) == "-" else capture, warn)
    answers = rows.replay(dhcp_requests(captured, warn), site, warn)
    asyncio.run((_print_json if options.json else _print_table)(answers))


async def _print_json(rows: AsyncIterator[Any]) -> None:
    separator = "["
    async for row in rows:
        click.echo(f"{separator}\n  {json.dumps(msgspec.structs.asdict(row))}", nl=False)
        separator = ","
    click.echo("[]" if separator == "[" else "\n]")


async def _print_table(rows: AsyncIterator[Any]) -> None:
    def line(cells: list[str], last: str) -> None:
        padded = map(str.ljust, cells, _WIDTHS.values())
        click.echo(output.printable("  ".join([*padded, last]).rstrip()))

    line([key.upper().replace("_", " ") for key in _WIDTHS], "FILE, OR WHY NOT")
    is_empty = True
    async for row in rows:
        why = ": ".join(filter(None, (row.reason, row.message)))
        line([str(getattr(row, key) or "-") for key in _WIDTHS], "  ".join(filter(None, (row.file, why))))
        is_empty = False
    if is_empty:
        output.print_warnings(["the capture has no DHCP request"])
