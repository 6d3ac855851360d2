"""`booter netconfig`: booter.netconfig for shell scripts."""

import json
import os
from collections.abc import Callable
from importlib.resources import files
from typing import Any, BinaryIO

import click

from booter import netconfig as library
from booter.cli import output
from booter.cli.options import Options, shared_options, with_options
from booter.model.refusal import BadRequest, BooterError
from booter.model.text import choices
from booter.netconfig._questions import Question, answer
from booter.netconfig._services import is_uuid, services_of

MAX_FILE_BYTES = 16 << 20


@click.group()
@shared_options
def netconfig() -> None:
    """Tell a network's purpose, or a server's or VM's address.

    Each prints one bare value. Only a UUID, or a name that is no nic tag, needs the site file.
    """


def _read_json(context: click.Context, parameter: click.Parameter, file: BinaryIO | None) -> Any:
    if file is None:
        return None
    if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise BadRequest(f"{file.name}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"{file.name}: not valid JSON: {error}") from error
    if not isinstance(document, dict | list):
        raise BadRequest(f"{file.name}: expected a JSON object")
    return document


def _with_subject(command: Callable[..., None]) -> Callable[..., None]:
    file: dict[str, Any] = {"type": click.File("rb"), "metavar": "FILE", "callback": _read_json}
    for option in (
        click.option("--vm-uuid", metavar="UUID", help="A VM in VMAPI."),
        click.option("--node", metavar="UUID", help="A server in CNAPI."),
        click.option("--vm", help="A VM's JSON, or its list of NICs; - is standard input.", **file),
        click.option("--sysinfo", help="A server's sysinfo; - is standard input.", **file),
    ):
        command = option(command)
    return with_options(command)


def _ask(options: Options, kind: str, **question: Any) -> Any:
    uuid = question["node"] or question["vm_uuid"]
    return answer(
        kind, Question(**question), services_of(options.load_site()) if uuid and is_uuid(uuid) else None
    )


def _print(options: Options, value: str | list[str] | None, subject: str = "") -> None:
    if value is None:
        raise BooterError(f"{subject!r} is on none of the reserved networks: {', '.join(library.RESERVED)}")
    if options.json:
        output.print_json(value)
    else:
        click.echo(output.printable(value if isinstance(value, str) else " ".join(value)))


@netconfig.command()
@click.argument("name")
@with_options
def purpose(options: Options, name: str) -> None:
    """Print a network's purpose: admin, manta or external.

    NAME is a nic tag, a network's or pool's name or UUID, or a NIC's MAC.
    """
    try:
        found = library.purpose_of(name)
        needs_site = found is None and os.path.lexists(options.config)
    except library.LookupFailed:
        needs_site = True
    _print(options, library.purpose_of(name, services_of(options.load_site())) if needs_site else found, name)


@netconfig.command()
@click.argument("purpose")
@_with_subject
def ip(options: Options, **question: Any) -> None:
    """Print a server's or VM's address on a network."""
    _print(options, _ask(options, "ip", **question))


@netconfig.command()
@click.argument("purpose")
@_with_subject
def mac(options: Options, **question: Any) -> None:
    """Print a server's or VM's MAC on a network."""
    _print(options, _ask(options, "mac", **question))


@netconfig.command()
@click.argument("nic")
@_with_subject
def nic(options: Options, **question: Any) -> None:
    """Print the purpose of a server's or VM's NIC.

    NIC is its MAC, name or address.
    """
    _print(options, _ask(options, "nic", **question), question["nic"])


@netconfig.command()
@click.argument("key", required=False)
@_with_subject
def auto(options: Options, key: str | None, **question: Any) -> None:
    """Print one key of config-agent's autoMetadata, or all as JSON."""
    metadata = _ask(options, "auto", **question)
    if key is None:
        output.print_json(metadata)
    elif key.upper() not in metadata:
        raise BooterError(f"there is no {key.upper()}; the keys are: {choices(metadata)}")
    else:
        _print(options, metadata[key.upper()])


@netconfig.command()
def bash() -> None:
    """Print Bash functions for these commands, to source."""
    click.echo(files(library).joinpath("netconfig.sh").read_text(), nl=False)
