"""A cache for what follows from a Site, and is asked for with each packet."""

from collections.abc import Callable
from functools import lru_cache, partial, wraps
from typing import Concatenate, ParamSpec, TypeVar

from booter.model.site import Site

P = ParamSpec("P")
T = TypeVar("T")

MAX_RESULTS = 8192  # Each function keeps this many results, which is a few for each rack of a large site.


def per_site(function: Callable[Concatenate[Site, P], T]) -> Callable[Concatenate[Site, P], T]:
    """Caches a function's results for the latest site only.

    With the site in the cache's key, each reload would leak one.
    """
    latest: tuple[Site | None, Callable[..., T]] = None, function

    @wraps(function)
    def call(site: Site, /, *args: P.args, **kwargs: P.kwargs) -> T:
        nonlocal latest
        known, cached = latest
        if site is not known:
            latest = site, (cached := lru_cache(MAX_RESULTS)(partial(function, site)))
        return cached(*args, **kwargs)

    return call
