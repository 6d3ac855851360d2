"""`booter import`."""

import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from booter.cli import output
from booter.cli.options import Options, with_options
from booter.cli.reach import post_file
from booter.model.refusal import BooterError
from booter.tools.importing.files import READERS, read_file
from booter.tools.importing.reading import Unreadable


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path, readable=False, allow_dash=True))
@click.option("--dry-run", is_flag=True, help="Only say what would be done.")
@click.option("--skip-other-networks", is_flag=True, help="Leave out what is in no network of the site.")
@click.option("--format", "form", type=click.Choice(list(READERS)), help="By default, its content tells.")
@with_options
def import_(options: Options, file: Path, dry_run: bool, skip_other_networks: bool, form: str | None) -> None:
    """Take over another server's addresses and names.

    FILE is dhcpd.leases or dhcpd.conf, dnsmasq's leases or dhcp-host lines, Kea's lease file, or a CSV
    of MAC, address and hostname; - is standard input. With any conflict, nothing is imported.
    """
    is_piped = str(file) == "-"
    name = "stdin" if is_piped else str(file)
    try:
        form, reading = read_file(Path("/dev/stdin") if is_piped else file, form)
    except Unreadable as error:
        raise BooterError(f"{name}: {error}") from error
    if not (reading.entries or reading.faults):
        output.print_warnings(reading.warnings)
        raise BooterError(f"{name}: read as {form}, it has nothing to import")

    body = {
        "entries": reading.entries,
        "dry_run": dry_run or bool(reading.faults),  # so that one run lists every conflict
        "skip_other_networks": skip_other_networks,
    }
    result = post_file(options, "/v1/import", msgspec.json.encode(body), is_rehearsal=bool(body["dry_run"]))

    conflicts = [*msgspec.to_builtins(reading.faults), *result["conflicts"]]
    result |= {
        "format": form,
        "dry_run": dry_run,
        "conflicts": sorted(conflicts, key=lambda each: each["line"]),
        "warnings": [*reading.warnings, *result["warnings"]],
    }
    if options.json:
        output.print_json(result)
    else:
        _print_result(name, result)
    if conflicts:
        sys.exit(1)


def _print_result(name: str, result: dict[str, Any]) -> None:
    output.print_warnings(result["warnings"])
    if conflicts := result["conflicts"]:
        lines = [f"{name}:{each['line']}: {each['message']}" for each in conflicts]
        count = output.count(len(conflicts), "conflict")
        lines.append(f"booter: {count} in {name}, read as {result['format']}; nothing was imported")
        click.echo("\n".join(map(output.printable, lines)), err=True)
        return
    taken = (
        f"{output.count(result['added'], 'address', 'addresses')} and {output.count(result['named'], 'name')}"
    )
    parts = [
        f"{'would import' if result['dry_run'] else 'imported'} {taken} from {name} ({result['format']})"
    ]
    for key, what in (("present", "already here"), ("other_networks", "left out in other networks")):
        if result[key]:
            parts.append(f"{result[key]} {what}")
    click.echo(output.printable("; ".join(parts)))
