"""What every route of the management API shares: the token, queries, JSON bodies and errors."""

import asyncio
import hmac
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
import yaml
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from booter.config.table import ConfigError
from booter.inventory.protocol import Inventory
from booter.model.backup import BadBackup
from booter.model.refusal import BadRequest, NotFound, Reason, Refusal
from booter.netconfig import LookupFailed, NotOnNetwork
from booter.pxe.source import BootCache
from booter.store.errors import InventoryUnavailable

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


T = TypeVar("T")

MAX_BODY_BYTES = 64 << 10


class Failure(Exception):
    def __init__(
        self, status: int, reason: str, message: str, more: Mapping[str, object] | None = None
    ) -> None:
        """`more` has further keys for the answer."""
        self.status, self.reason, self.message, self.more = status, reason, message, more or {}


def json_response(document: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), status=status, content_type="application/json")


async def read_body(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadRequest(f"the body is not the JSON that this route takes: {error}") from error


def read_query(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query), kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequest(f"the query is not one that this route takes: {error}") from error


def granted(result: T | Refusal) -> T:
    if isinstance(result, Refusal):
        raise Failure(404 if result.reason is Reason.UNKNOWN_NODE else 409, result.reason, result.message)
    return result


def boot_cache_of(inventory: Inventory) -> BootCache:
    if isinstance(inventory.boot_cache, str):
        raise Failure(409, "not-triton", inventory.boot_cache)
    return inventory.boot_cache


def guard(token: str, large_bodies: Mapping[str, int]) -> Middleware:
    """`large_bodies` has the limit in bytes of each path that takes a whole file."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith("/v1") and not _has_token(request, token):
            message = "send 'Authorization: Bearer TOKEN', with the token in state_dir/api-token"
            response = _error(401, "unauthorized", message)
            response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
            return response
        try:
            await check_query(request)
            return await handler(await _within(large_bodies.get(request.path, MAX_BODY_BYTES), request))
        except Failure as failure:
            return json_response(
                {"reason": failure.reason, "message": failure.message, **failure.more}, failure.status
            )
        except BadRequest as error:
            return _error(400, "bad-request", error)
        except BadBackup as error:
            return _error(422, error.reason, error)
        except NotFound as error:
            return _error(404, error.reason, error)
        except NotOnNetwork as error:
            return _error(404, "not-on-network", error)
        except LookupFailed as error:
            return _error(502, "lookup-failed", error)
        except InventoryUnavailable as error:
            return _error(503, Reason.INVENTORY_UNAVAILABLE, error)
        except ConfigError as error:
            return json_response(
                {"reason": "bad-site-file", "message": str(error), "faults": error.faults}, 422
            )
        except web.HTTPClientError as error:
            return _error(error.status, "bad-request", error.text)

    return check


async def _within(limit: int, request: web.Request) -> web.Request:
    """Reads the body also for a route that takes none, so that none acts on an oversized request."""
    if (size := request.content_length or 0) > limit:
        raise web.HTTPRequestEntityTooLarge(limit, size)
    request = request.clone(client_max_size=limit)
    await request.read()
    return request


def _error(status: int, reason: str, message: object) -> web.Response:
    return json_response({"reason": reason, "message": str(message)}, status)


def _has_token(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(
        given.strip().encode(errors="replace"), token.encode()
    )
