"""`booter backup` and `booter restore`."""

import codecs
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from booter.atomic import replace_file
from booter.cli import output
from booter.cli.client import with_query
from booter.cli.options import Options, with_options
from booter.cli.reach import Ask, with_or_without_daemon
from booter.inventory.local.rows import OWNED
from booter.inventory.local.sqlite_store import DATABASE_NAME
from booter.model.backup import MAX_BACKUP_BYTES, is_backup
from booter.model.refusal import BooterError

if TYPE_CHECKING:
    from booter.model.site import Site

_FILE = click.argument("file", type=click.Path(path_type=Path, readable=False))


@click.command()
@_FILE
@with_options
def backup(options: Options, file: Path) -> None:
    """Save every address, order and install to a file.

    It is of one moment, also while booter serves. FILE is replaced only if it is a backup.
    """

    def fetch(ask: Ask) -> tuple[Any, str]:
        return ask("GET", "/v1/backup"), ask("GET", "/v1/heads")["heads"][0]["state"]

    try:
        if file.exists() and not (file.is_file() and _may_be_replaced(file)):
            raise BooterError(f"{file} exists, and is no backup; choose another name")
        document, state = with_or_without_daemon(options, fetch, _refuse_without_database)
        replace_file(file.resolve(), msgspec.json.encode(document) + b"\n", 0o600, durable=True)
    except OSError as error:
        raise BooterError(f"cannot write {file}: {error.strerror}") from error
    held = [each["mac"] for each in document["contents"]["addresses"] if each["kind"] in OWNED]
    warnings = (
        [] if state == "up" else ["the database cannot be reached, so this is what this head last heard"]
    )
    _report(options, "saved", file, {"addresses": len(held), "nics": len(set(held)), "warnings": warnings})


@click.command()
@_FILE
@click.option("--force", is_flag=True, help="Replace what the database holds.")
@with_options
def restore(options: Options, file: Path, force: bool) -> None:
    """Put a backup in the database, SQLite or PostgreSQL.

    All of it or nothing. Without --force, only into a database that has given out no address.
    """
    try:
        with file.open("rb") as stream:
            data = stream.read(100).removeprefix(codecs.BOM_UTF8)
            if not is_backup(data):
                raise BooterError(
                    f"{file} is no backup of booter's; for other servers' files, see 'booter import'"
                )
            data += stream.read(MAX_BACKUP_BYTES)
    except OSError as error:
        raise BooterError(f"cannot read {file}: {error.strerror}") from error
    if len(data) > MAX_BACKUP_BYTES:
        raise BooterError(f"{file} is larger than the limit of {MAX_BACKUP_BYTES >> 20} MiB")
    path = with_query("/v1/restore", force="true" if force else None)
    _report(options, "restored", file, with_or_without_daemon(options, lambda ask: ask("POST", path, data)))


def _may_be_replaced(file: Path) -> bool:
    with file.open("rb") as stream:
        return not (start := stream.read(100)) or is_backup(start.removeprefix(codecs.BOM_UTF8))


def _refuse_without_database(site: "Site") -> None:
    """An empty backup must not take a good one's place."""
    file = site.server.state_dir / DATABASE_NAME
    if not (site.server.database or site.cnapi or file.exists()):
        raise BooterError(f"there is nothing to back up: no daemon is running, and {file} does not exist")


def _report(options: Options, done: str, file: Path, result: dict[str, Any]) -> None:
    if options.json:
        output.print_json({"file": str(file), **result})
        return
    output.print_warnings(result["warnings"])
    addresses, nics = (
        output.count(result["addresses"], "address", "addresses"),
        output.count(result["nics"], "NIC"),
    )
    click.echo(output.printable(f"{file}: {done} {addresses} of {nics}"))
