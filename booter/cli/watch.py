"""`booter nodes --watch`."""

import json
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from booter.cli import output
from booter.cli.client import NoDaemon

Nodes = list[dict[str, Any]]

POLL_SECONDS = 0.5

_FINISHED = ("initrd", "file", "installed")


def watch(fetch: Callable[[], Nodes], *, as_json: bool) -> None:
    """Until Ctrl-C. It outlasts a restart of the daemon, but does not wait for a first start."""
    nodes, seen, is_away = fetch(), dict[str, dict[str, Any]](), False
    is_terminal = sys.stdout.isatty() and not as_json
    with suppress(KeyboardInterrupt):
        if is_terminal and not nodes:  # the loop draws only a change
            _redraw(nodes)
        while True:
            changed = [node for node in nodes if seen.get(_key(node)) != node]
            if not is_terminal:
                for node in changed:
                    click.echo(json.dumps(node) if as_json else _line(node))
            elif changed or len(nodes) != len(seen):
                _redraw(nodes)
            seen = {_key(node): node for node in nodes}
            time.sleep(POLL_SECONDS)
            try:
                nodes, is_away = fetch(), False
            except NoDaemon:
                if not is_away:
                    output.print_warnings(["the daemon has stopped; waiting for it"])
                is_away = True


def _key(node: dict[str, Any]) -> str:
    return str(node["mac"] or node["hostname"])


def _line(node: dict[str, Any]) -> str:
    columns = len(output.node_header([node]))
    cells = [time.strftime("%H:%M:%S"), *(str(cell or "-") for cell in output.node_cells(node)[:columns])]
    return output.printable("  ".join(filter(None, [*cells, node["reason"], node["message"]])))


def _redraw(nodes: Nodes) -> None:
    """Those that have not finished come first when the screen is too short for all."""
    room = max(shutil.get_terminal_size().lines - 4, 1)
    shown = sorted(nodes, key=lambda node: node["stage"] in _FINISHED)[:room] if len(nodes) > room else nodes
    click.clear()
    header = output.node_header(shown)
    rows = ([*output.node_cells(node)[: len(header)], node["reason"] or node["message"]] for node in shown)
    output.print_table([*header, "TROUBLE"], rows)
    hidden = f", {len(nodes) - len(shown)} not shown" if len(shown) < len(nodes) else ""
    click.echo(f"\n{output.count(len(nodes), 'node')}{hidden}; Ctrl-C ends")
