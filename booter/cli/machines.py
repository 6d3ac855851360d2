"""The commands that say what a machine boots next, what state it is in, and which node it is."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from booter.cli import output
from booter.cli.client import ask, find_state_dir
from booter.cli.consent import ask_with_consent, yes_option
from booter.cli.options import Options, with_options

F = TypeVar("F", bound=Callable[..., Any])
Document = dict[str, Any]

_WIPE = "Wipe {} in service?"

_rack_option = click.option("--rack", metavar="ID", help="The machines of this rack, in place of nodes.")


def _nodes_or_rack(command: F) -> F:
    return click.argument("nodes", nargs=-1, metavar="NODE...|--rack ID")(_rack_option(command))


def _whom(nodes: tuple[str, ...], rack: str | None) -> Document:
    if bool(nodes) == (rack is not None):
        raise click.UsageError("give one or more NODEs or --rack ID, and not both")
    return {"nodes": nodes, "rack": rack}


@click.command()
@_nodes_or_rack
@click.option("--platform", metavar="P", help="This installer, in place of the site file's.")
@click.option("--reinstall", is_flag=True, help="Also wipe machines that are in service.")
@click.option(
    "--include-unheard", is_flag=True, help="Also machines that arrive later in a rack that is in use."
)
@click.option(
    "--for", "duration", metavar="TIME", help="How long the order lasts, in s, m, h or d. By default 24h."
)
@click.option("--dry-run", is_flag=True, help="List who would be covered, and order nothing.")
@click.option("--cancel", is_flag=True, help="Take install orders back.")
@yes_option
@with_options
def install(
    options: Options, nodes: tuple[str, ...], rack: str | None, duration: str | None, **terms: Any
) -> None:
    """Order installs, which wipe the disk.

    No machine gets an installer without an order. It takes effect at the next boot from the network.
    NODE is a hostname, a MAC or an address.
    """
    body = _whom(nodes, rack) | terms | {"for": duration}
    result = ask_with_consent(options, "/v1/install", body, _print_listing, _WIPE)
    _print_result(options, result)
    if not options.json:
        click.echo(output.printable(_summary(result, rack, is_cancelled=terms["cancel"])))


def _summary(result: Document, rack: str | None, *, is_cancelled: bool) -> str:
    machines, is_dry_run = output.count(len(result["nodes"]), "machine"), result["dry_run"]
    if is_cancelled:
        sentences = [f"{'Would leave' if is_dry_run else 'Left'} {machines} without an install order."]
    else:
        sentences = [
            f"{machines} {'would' if is_dry_run else 'will'} be wiped at the next boot from the network."
        ]
    if result.get("covers_unheard"):
        sentences.append(f"The order also covers new machines that arrive later in rack {rack}.")
    elif result.get("covers_unheard") is False:
        sentences.append(
            f"The order does not cover machines that arrive later, since rack {rack} may have servers in "
            "service; --include-unheard would."
        )
    return " ".join([*sentences, *["This was a dry run."] * is_dry_run])


@click.command()
@click.argument("words", nargs=-1, metavar="NODE|--rack ID PLATFORM|--clear")
@click.option("--rack", metavar="ID", help="Every node of this rack, in place of one.")
@click.option("--once", is_flag=True, help="For one boot only.")
@click.option("--clear", is_flag=True, help="Take its orders back. An installed node stays installed.")
@yes_option
@with_options
def boot(
    options: Options, words: tuple[str, ...], rack: str | None, once: bool, clear: bool, yes: bool
) -> None:
    """Order a rescue boot, or any other platform.

    It takes effect when the node next boots from the network. The platform "local" is its own disk.
    An installer wipes the node, even if it is in service.
    """
    keys = ["node"] * (rack is None) + ["platform"] * (not clear)
    if len(words) != len(keys) or (once and clear):
        raise click.UsageError("give a NODE or --rack ID, then a PLATFORM with or without --once, or --clear")
    body = {"rack": rack, "once": once, "clear": clear, "yes": yes, **dict(zip(keys, words, strict=True))}
    _print_result(options, ask_with_consent(options, "/v1/boot", body, _print_listing, _WIPE))


@click.command()
@_nodes_or_rack
@with_options
def lock(options: Options, nodes: tuple[str, ...], rack: str | None) -> None:
    """Protect machines from orders and from losing their addresses.

    Until it is unlocked, a machine refuses every order, release, replace and forget, and keeps its port.
    An install order that it has is taken back.
    """
    _print_result(options, ask(find_state_dir(options), "POST", "/v1/lock", _whom(nodes, rack)))


@click.command()
@_nodes_or_rack
@with_options
def unlock(options: Options, nodes: tuple[str, ...], rack: str | None) -> None:
    """Take a lock off."""
    _print_result(options, ask(find_state_dir(options), "POST", "/v1/unlock", _whom(nodes, rack)))


@click.command()
@click.argument("words", nargs=-1, metavar="NODE...|--rack ID in-service|new")
@_rack_option
@yes_option
@with_options
def mark(options: Options, words: tuple[str, ...], rack: str | None, yes: bool) -> None:
    """Say that machines are in service, or that their disks are spare.

    This is for a system that was installed by other means. To mark a machine new orders no install.
    """
    state = words[-1].strip().lower() if words else None
    if state not in ("in-service", "new"):
        raise click.UsageError("end with the state, which is in-service or new")
    body = _whom(words[:-1], rack) | {"state": state, "yes": yes}
    question = "Mark {} in service as spare?"
    _print_result(options, ask_with_consent(options, "/v1/mark", body, _print_listing, question))


@click.command()
@_nodes_or_rack
@yes_option
@with_options
def forget(options: Options, nodes: tuple[str, ...], rack: str | None, yes: bool) -> None:
    """Retire machines, with their addresses, names and state.

    The next machine in such a slot is new.
    """
    body = _whom(nodes, rack) | {"yes": yes}
    result = ask_with_consent(options, "/v1/forget", body, _print_listing, "Forget {} in service?")
    _print_result(options, result)
    if not options.json:
        addresses = output.count(len(result["released"]), "address", "addresses")
        click.echo(f"Forgot {output.count(len(result['nodes']), 'machine')}, and freed {addresses}.")


@click.command()
@click.argument("old")
@click.argument("new")
@with_options
def replace(options: Options, old: str, new: str) -> None:
    """Give a new NIC all that an old one had.

    OLD is a MAC or a hostname, and NEW a MAC.
    """
    node = ask(find_state_dir(options), "POST", "/v1/replace", {"old": old, "new": new})
    if options.json:
        output.print_json(node)
    else:
        output.print_nodes([node])


def _print_result(options: Options, result: Document) -> None:
    if options.json:
        output.print_json(result)
    else:
        output.print_warnings(result["warnings"])
        _print_listing(result)


def _print_listing(listing: Document) -> None:
    def row(node: Document, last: str | None) -> list[object]:
        return [node["rack"], node["mac"], node["hostname"], node["ip"], output.state_of(node), last]

    rows = [
        row(node, f"would {node['would']}" if "would" in node else node["next_boot"])
        for node in listing["nodes"]
    ]
    rows += [row(node, f"spared: {node['why']}") for node in listing["spared"]]
    if rows:
        output.print_table(["RACK", "MAC", "HOSTNAME", "IP", "STATE", "NEXT BOOT"], rows)
