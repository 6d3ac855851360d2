"""Holds each request's query against the parameters that openapi.yaml gives its route."""

import asyncio
from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from aiohttp import hdrs, web

from booter.model.refusal import BadRequest

_MAX_NAME_SHOWN = 64
_BOOLEANS = ("true", "false", "1", "0")


@cache
def api_description() -> dict[str, Any]:
    """Reads openapi.yaml. The first call takes too long for the main loop."""
    description: dict[str, Any] = yaml.safe_load(files(__package__).joinpath("openapi.yaml").read_text())
    return description


async def check_query(request: web.Request) -> None:
    """Raises BadRequest for a parameter that the route would ignore, since a filter may be missing then."""
    if not request.query or (resource := request.match_info.route.resource) is None:
        return
    if not api_description.cache_info().currsize:
        await asyncio.to_thread(api_description)
    method = hdrs.METH_GET if request.method == hdrs.METH_HEAD else request.method
    operation = api_description()["paths"].get(resource.canonical, {}).get(method.lower(), {})
    parameters = [parameter for parameter in operation.get("parameters", ()) if parameter["in"] == "query"]
    types = {parameter["name"]: parameter["schema"].get("type") for parameter in parameters}
    for name in dict.fromkeys(request.query):
        if name not in types:
            known = f"it takes {', '.join(types)}" if types else "it takes none"
            raise BadRequest(f"this route has no query parameter {name[:_MAX_NAME_SHOWN]!r}; {known}")
        if types[name] != "array" and len(request.query.getall(name)) > 1:
            raise BadRequest(f"the query parameter {name} is given twice, and it takes one value")
        if types[name] == "boolean" and request.query[name] not in _BOOLEANS:
            raise BadRequest(f"the query parameter {name} must be true or false")
