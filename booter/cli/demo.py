"""`booter demo`."""

import asyncio
import shlex
import signal
import sys

import click

from booter.cli import output
from booter.cli.client import ask
from booter.cli.options import Options, with_options


@click.command()
@click.option("--keep", is_flag=True, help="Keep racks booting, for the status page, until Ctrl-C.")
@with_options
def demo(options: Options, keep: bool) -> None:
    """Boot simulated racks from a real server, on loopback.

    Needs no root and no site file.
    """
    asyncio.run(_show_demo(options.json, keep))


async def _show_demo(as_json: bool, keep: bool) -> None:
    from booter.tools.demo.keep import keep_booting  # these load aiohttp
    from booter.tools.demo.run import power_on, running_demo

    def say(text: str = "") -> None:
        click.echo(text, err=as_json)

    stop = asyncio.Event()
    if keep:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with running_demo() as running:
        server = running.server
        ports = f"DHCP {server.dhcp_port}, TFTP {server.tftp_port}, HTTP {server.http_port}"
        say(f"booter is up on {server.address} ({ports}).")
        say("Simulated racks are powering on, each behind a relay that adds option 82.\n")
        booted = await power_on(running)
        nodes = await asyncio.to_thread(ask, server.state_dir, "GET", "/v1/nodes?all=true")
        (output.print_json if as_json else output.print_nodes)(nodes)
        racks = {node["rack"] for node in nodes if node["mac"] in booted}
        say(
            f"\n{len(booted)} nodes in {len(racks)} racks fetched a loader, a script, a kernel and an initrd."
        )
        mac, args = next(iter(booted.items()))
        say(f"The kernel of {mac} was given: {args}")
        if keep:
            say("\nMore racks now boot again and again, some with faults, until Ctrl-C. Watch them at")
            say(f"\n  {running.page_url}\n")
            say("In another terminal, try:")
            say(f"  {shlex.join([sys.argv[0], '-c', str(running.site_file), 'racks'])}")
            say(f"  {shlex.join(['cat', str(running.log_file)])}")
            await keep_booting(running, stop)
