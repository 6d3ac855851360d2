"""The `booter` command."""

import os
import sys

import click

from booter.cli import demo, live, local
from booter.cli.client import BadRequest
from booter.cli.options import shared_options
from booter.cli.output import printable
from booter.config.table import ConfigError
from booter.model.refusal import BooterError


@click.group(
    commands=[local.serve, local.check, live.reload, live.nodes, live.racks, live.release, demo.demo],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="New here? Try 'booter demo'. Exit status: 0 done, 1 refused or not found, 2 a bad command "
    "line or site file.",
)
@click.version_option(package_name="booter")
@shared_options
def booter() -> None:
    """A network boot server for data centres where each rack is its own subnet."""


def main() -> None:
    try:
        booter(prog_name="booter")
    except BooterError as error:
        for line in error.faults if isinstance(error, ConfigError) else [f"booter: {error}"]:
            click.echo(printable(line), err=True)
        sys.exit(2 if isinstance(error, ConfigError | BadRequest) else 1)
    except Exception as error:
        if os.environ.get("BOOTER_DEBUG"):
            raise
        click.echo(printable(f"booter: {error!r}; set BOOTER_DEBUG=1 to see where this came from"), err=True)
        sys.exit(1)
