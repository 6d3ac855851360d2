"""The commands that say what a node boots next, and which machine it is."""

import click

from booter.cli import output
from booter.cli.client import ask, find_state_dir
from booter.cli.options import Options, with_options


@click.command()
@click.argument("words", nargs=-1, metavar="NODE|--rack ID PLATFORM|--clear")
@click.option("--rack", metavar="ID", help="Every node of this rack, in place of one.")
@click.option("--once", is_flag=True, help="For one boot only.")
@click.option("--clear", is_flag=True, help="Take the order back. An installed node stays installed.")
@with_options
def boot(options: Options, words: tuple[str, ...], rack: str | None, once: bool, clear: bool) -> None:
    """Order a reinstall or a rescue boot.

    It takes effect when the node next boots from the network. The platform "local" is its own disk.
    """
    keys = ["node"] * (rack is None) + ["platform"] * (not clear)
    if len(words) != len(keys) or (once and clear):
        raise click.UsageError("give a NODE or --rack ID, then a PLATFORM with or without --once, or --clear")
    body = {"rack": rack, "once": once, "clear": clear, **dict(zip(keys, words, strict=True))}
    result = ask(find_state_dir(options), "POST", "/v1/boot", body)
    if options.json:
        output.print_json(result)
        return
    output.print_warnings(result["warnings"])
    output.print_table(
        ["RACK", "MAC", "HOSTNAME", "NEXT BOOT"],
        ([each["rack"], each["mac"], each["hostname"], output.next_boot(each)] for each in result["nodes"]),
    )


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
