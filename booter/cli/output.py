"""Results as JSON or as tables."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click
import msgspec

NODE_COLUMNS = ("rack", "mac", "hostname", "ip", "platform", "stage")


def printable(text: str) -> str:
    """Text from a packet or a file, with what a terminal would act on spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_json_list(documents: list[Any]) -> None:
    """The same for the daemon's long lists, whose text is always valid Unicode, and several times faster."""
    click.echo(msgspec.json.format(json.dumps(documents)))


def print_document(text: str) -> None:
    """Indented JSON. Within its strings, JSON's escapes replace what a terminal would act on."""
    click.echo("".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text))


def print_script(script: str) -> None:
    """Byte for byte, unless it is for a terminal."""
    if sys.stdout.isatty():
        click.echo("\n".join(printable(line.expandtabs()) for line in script.removesuffix("\n").split("\n")))
    else:
        click.echo(script.encode(), nl=False)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or f'{noun}s'}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [
        list(header),
        *([printable(str(cell)) if cell not in (None, "") else "-" for cell in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def print_nodes(nodes: list[dict[str, Any]]) -> None:
    print_table(
        [key.upper() for key in NODE_COLUMNS], ([node[key] for key in NODE_COLUMNS] for node in nodes)
    )
    troubled = [node for node in nodes if node["message"]]
    if troubled:
        click.echo()
    for node in troubled:
        click.echo(
            printable(
                ": ".join(filter(None, (node["mac"] or node["hostname"], node["reason"], node["message"])))
            )
        )


def next_boot(node: dict[str, Any]) -> str | None:
    return f"{node['platform']} (once)" if node["order"] and node["order"]["once"] else node["platform"]


def print_racks(racks: list[dict[str, Any]], purpose: str | None = None) -> None:
    rows: list[list[object]] = []
    for rack in racks:
        switches = ",".join(rack["switches"])
        rows += [
            [
                rack["rack"],
                each["name"],
                each["subnet"],
                ",".join(each["gateways"]),
                each["used"],
                each["free"],
                switches,
            ]
            for each in rack["networks"]
            if purpose in (None, each["purpose"])
        ] or [[rack["rack"], None, None, None, 0, 0, switches]]
    print_table(["RACK", "NETWORK", "SUBNET", "GATEWAYS", "USED", "FREE", "SWITCHES"], rows)
