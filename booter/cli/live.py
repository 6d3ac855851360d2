"""The commands that list what the running daemon has, and reload it."""

from functools import partial
from typing import Any

import click

from booter.cli import output
from booter.cli.client import ask, find_state_dir, with_query
from booter.cli.options import Options, family_option, with_options
from booter.cli.watch import watch
from booter.model.durations import ago

_STATES = ("new", "ordered", "installing", "install-failed", "in-service")


@click.command()
@with_options
def reload(options: Options) -> None:
    """Put the edited site file in force.

    A file with faults leaves the old site in force.
    """
    result = ask(find_state_dir(options), "POST", "/v1/reload")
    if options.json:
        output.print_json(result)
    else:
        output.print_warnings(result["warnings"])
        click.echo("reloaded")


@click.command()
@click.option("--rack", metavar="ID", help="Only this rack.")
@click.option("--all", "everyone", is_flag=True, help="Also MACs that were only refused or made an offer.")
@click.option(
    "--watch", "follows", is_flag=True, help="Follow them as they boot, until Ctrl-C. Implies --all."
)
@click.option("--can-host", metavar="MAC", help="Only the hosts that this NIC can be bound to.")
@click.option(
    "--state", type=click.Choice(_STATES, case_sensitive=False), help="Only the machines in this state."
)
@with_options
def nodes(options: Options, everyone: bool, follows: bool, **query: str | None) -> None:
    """List nodes, how far each has booted, and what it boots next."""
    path = with_query("/v1/nodes", all="true" if everyone or follows else None, **query)
    fetch = partial(ask, find_state_dir(options), "GET", path)
    if follows:
        watch(fetch, as_json=options.json)
    else:
        (output.print_json_list if options.json else output.print_nodes)(fetch())


@click.command()
@click.option("--network", metavar="PURPOSE", help="Count this purpose's free addresses; by default admin's.")
@click.option("--tag", metavar="T", help="Count those of the ranges with this tag.")
@family_option
@click.option("--free", type=click.IntRange(0), metavar="N", help="Only racks that have at least N.")
@with_options
def racks(options: Options, network: str | None, **query: object) -> None:
    """List racks, their networks and their free addresses."""
    state_dir = find_state_dir(options)
    found = ask(state_dir, "GET", with_query("/v1/racks", network=network, **query))
    if options.json:
        output.print_json_list(found)
    else:
        output.print_racks(found, network and network.strip().lower())
    if trouble := ask(state_dir, "GET", "/v1/status").get("network_trouble"):
        output.print_warnings([trouble])


@click.command()
@click.option("--forget", metavar="ADDRESS", help="Stop waiting for a head node that is off for good.")
@with_options
def heads(options: Options, forget: str | None) -> None:
    """List the head nodes that share the database."""
    call = ("GET", "/v1/heads", None) if forget is None else ("POST", "/v1/heads/forget", {"address": forget})
    found = ask(find_state_dir(options), *call)
    if options.json:
        output.print_json(found)
        return
    output.print_table(
        ["HEAD", "STATE", "LAST HEARD", "VERSION", "SITE FILE"], map(_head_row, found["heads"])
    )
    output.print_warnings(found["warnings"])


def _head_row(head: dict[str, Any]) -> list[str]:
    sections = ", ".join(head["site_differs_in"])
    site = "this one" if head["is_this_one"] else f"differs in {sections}" if sections else "the same"
    return [head["address"], head["state"], ago(head["seconds_ago"]), head["version"], site]
