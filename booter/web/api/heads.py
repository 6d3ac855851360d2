"""The routes behind `booter heads`."""

from contextlib import suppress
from importlib.metadata import version

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from msgspec import Struct

from booter.inventory.protocol import Inventory
from booter.model.addresses import Ip
from booter.model.refusal import BadRequest, NotFound, Reason
from booter.store.errors import InventoryUnavailable
from booter.web.api.common import granted, json_response, read_body


class _Forget(Struct, forbid_unknown_fields=True):
    address: str


def losses_of(inventory: Inventory) -> list[str]:
    return inventory.archive.losses() if inventory.archive else []


def notices_of(inventory: Inventory) -> list[str]:
    return [*losses_of(inventory), *(inventory.heads.notices() if inventory.heads else [])]


def caught_up(inventory: Inventory) -> Middleware:
    """A command on one head sees all that has happened on another before it."""

    @web.middleware
    async def first(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith("/v1"):
            with suppress(InventoryUnavailable):  # what it last heard will do for reading
                await inventory.catch_up()
        return await handler(request)

    return first


def head_routes(inventory: Inventory) -> list[web.RouteDef]:
    async def heads(_: web.Request) -> web.Response:
        alone = {
            "address": str(inventory.site.server.address),
            "is_this_one": True,
            "state": "up",
            "seconds_ago": 0,
            "version": version("booter"),
            "site_differs_in": [],
        }
        documents = inventory.heads.documents() if inventory.heads else [alone]
        return json_response({"heads": documents, "warnings": notices_of(inventory)})

    async def forget(request: web.Request) -> web.Response:
        address = (await read_body(request, _Forget)).address
        try:
            ip = Ip.parse(address)
        except ValueError as error:
            raise BadRequest(f"address {address!r}: {error}") from error
        if inventory.heads is None:
            raise NotFound(Reason.UNKNOWN_HOST, "without server.database there is no other head node")
        granted(await inventory.heads.forget(ip))
        await inventory.catch_up()
        return await heads(request)

    return [web.get("/v1/heads", heads), web.post("/v1/heads/forget", forget)]
