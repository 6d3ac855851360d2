"""Single look-ups in NAPI, CNAPI or VMAPI, for a caller that is not asynchronous."""

import asyncio
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from booter.napi_client.napi import NO_FABRICS
from booter.napi_client.records import Verbatim
from booter.napi_client.service import Rejection, Service

# NAPI refuses a name filter of over 64 characters. It also puts the name in an LDAP filter unescaped,
# where a comma means "or", a star is a wildcard and a bracket is syntax.
_FILTERABLE_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def look_up(service: str, url: str, paths: Sequence[str], name: str | None) -> list[Any]:
    """Returns the object at the first path that has one, or with `name` all that the paths list under it."""
    with ThreadPoolExecutor(1) as thread:  # The caller's own thread may be running a loop.
        return thread.submit(asyncio.run, _look_up(service, url, paths, name)).result()


async def _look_up(service: str, url: str, paths: Sequence[str], name: str | None) -> list[Any]:
    client = Service(service, url, keep_alive=False, max_reads=1)
    try:
        if name is not None:
            return [document for path in paths for document in await _list_named(client, path, name)]
        for path in paths:
            try:
                return [await client.get(path)]
            except Rejection as rejection:
                if not rejection.is_not_found:
                    raise
        return []
    finally:
        await client.close()


async def _list_named(napi: Service, path: str, name: str) -> list[dict[str, Any]]:
    """Lists NAPI's networks or pools that have exactly this name."""
    query = {"name": name} if _FILTERABLE_NAME.fullmatch(name) else {}
    if path == "/networks":
        query |= NO_FABRICS
    records = await napi.get_all(path, Verbatim, query)
    return [record.document for record in records if record.document.get("name") == name]
