"""What every route of the management API shares: the token, JSON bodies and the form of an error."""

import hmac
from collections.abc import Mapping
from typing import TypeVar

import msgspec
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from booter.config.table import ConfigError
from booter.inventory.protocol import BootSource, Inventory
from booter.model.refusal import BadRequest, NotFound, Reason, Refusal
from booter.netconfig import LookupFailed, NotOnNetwork
from booter.store.errors import InventoryUnavailable
from booter.web.queries import check_query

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


def boots_of(inventory: Inventory) -> BootSource:
    if inventory.boots is None:
        raise Failure(409, "not-triton", "this site has no [cnapi]; this is for a Triton site")
    return inventory.boots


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
