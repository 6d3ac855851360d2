"""For the commands that work whether or not a daemon runs."""

from collections.abc import Callable
from functools import partial
from typing import Any

from booter.cli import output
from booter.cli.client import NotRunning, ask, ask_at, find_state_dir
from booter.cli.options import Options

FILE_SECONDS = 600


def daemon_of(options: Options) -> Callable[..., Any] | None:
    """`ask` for the daemon, if one runs."""
    state_dir = find_state_dir(options)
    try:
        ask(state_dir, "GET", "/v1/status")
    except NotRunning:
        return None
    return partial(ask, state_dir, seconds=FILE_SECONDS)


def post_file(options: Options, path: str, body: bytes, *, is_rehearsal: bool = False) -> Any:
    """Without a daemon the database is opened as a start would open it, or for a rehearsal only read."""
    if daemon := daemon_of(options):
        return daemon("POST", path, body)
    from booter.daemon.backends import rehearsal_inventory
    from booter.daemon.offline import stand_in  # loads aiohttp

    return stand_in(
        options.load_site(),
        lambda warning: output.print_warnings([warning]),
        lambda url, token: ask_at(url, token, "POST", path, body, seconds=FILE_SECONDS),
        rehearsal_inventory if is_rehearsal else None,
    )
