"""For the commands that work whether or not a daemon runs."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from booter.cli import output
from booter.cli.client import NotRunning, ask, ask_at, find_state_dir
from booter.cli.options import Options

if TYPE_CHECKING:
    from booter.model.site import Site

T = TypeVar("T")
Ask = Callable[..., Any]  # as `ask`, without the state directory

FILE_SECONDS = 600


def with_or_without_daemon(
    options: Options, work: Callable[[Ask], T], before_standing_in: Callable[["Site"], None] = lambda _: None
) -> T:
    state_dir = find_state_dir(options)
    try:
        ask(state_dir, "GET", "/v1/status")
    except NotRunning:
        from booter.daemon.stand_in import stand_in  # loads aiohttp

        before_standing_in(site := options.load_site())
        return stand_in(
            site,
            lambda warning: output.print_warnings([warning]),
            lambda url, token: work(partial(ask_at, url, token, seconds=FILE_SECONDS)),
        )
    return work(partial(ask, state_dir, seconds=FILE_SECONDS))
