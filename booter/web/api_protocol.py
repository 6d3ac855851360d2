"""What every route of the management API shares: the token, JSON bodies and the form of an error."""

import hmac
from typing import TypeVar

import msgspec
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from booter.config.table import ConfigError
from booter.inventory.protocol import InventoryUnavailable, UnknownNode
from booter.model.refusal import Reason

T = TypeVar("T")


class Failure(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        self.status, self.reason, self.message = status, reason, message


def json_response(document: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), status=status, content_type="application/json")


async def read_body(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (ValueError, msgspec.DecodeError) as error:
        raise Failure(400, "bad-request", f"the body must be JSON with a node: {error}") from error


def guard(token: str) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith("/v1") and not _has_token(request, token):
            message = "send 'Authorization: Bearer TOKEN', with the token in state_dir/api-token"
            response = json_response({"reason": "unauthorized", "message": message}, 401)
            response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
            return response
        try:
            return await handler(request)
        except Failure as failure:
            return json_response({"reason": failure.reason, "message": failure.message}, failure.status)
        except UnknownNode as error:
            return json_response({"reason": Reason.UNKNOWN_NODE, "message": str(error)}, 404)
        except InventoryUnavailable as error:
            return json_response({"reason": Reason.INVENTORY_UNAVAILABLE, "message": str(error)}, 503)
        except ConfigError as error:
            return json_response(
                {"reason": "bad-site-file", "message": str(error), "faults": error.faults}, 422
            )
        except web.HTTPClientError as error:
            return json_response({"reason": "bad-request", "message": error.text}, error.status)

    return check


def _has_token(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(
        given.strip().encode(errors="replace"), token.encode()
    )
