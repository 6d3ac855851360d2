"""Single look-ups in NAPI, CNAPI or VMAPI, for a caller that is not asynchronous."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from booter.napi_client.records import Verbatim
from booter.napi_client.service import Rejection, Service


def look_up(service: str, url: str, paths: Sequence[str], name: str | None) -> list[Any]:
    """The object at the first path that has one; with `name`, all that the paths list under it."""
    with ThreadPoolExecutor(1) as thread:  # the caller's own thread may be running a loop
        return thread.submit(asyncio.run, _look_up(service, url, paths, name)).result()


async def _look_up(service: str, url: str, paths: Sequence[str], name: str | None) -> list[Any]:
    client = Service(service, url, keep_alive=False, max_reads=1)
    try:
        if name is not None:
            return [
                each.document
                for path in paths
                for each in await client.get_all(path, Verbatim, {"name": name})
            ]
        for path in paths:
            try:
                return [await client.get(path)]
            except Rejection as rejection:
                if not rejection.is_not_found:
                    raise
        return []
    finally:
        await client.close()
