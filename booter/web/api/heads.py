"""The routes behind `booter heads`."""

from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from msgspec import Struct

from booter.inventory.protocol import Cluster, Inventory
from booter.model.addresses import Ip
from booter.model.refusal import BadRequest
from booter.store.errors import InventoryUnavailable
from booter.web.api.common import granted, json_response, read_body


class _Forget(Struct, forbid_unknown_fields=True):
    address: str


def notices_of(inventory: Inventory) -> list[str]:
    return [*inventory.losses(), *inventory.cluster.notices()]


def caught_up(cluster: Cluster) -> Middleware:
    """A command on one head sees all that has happened on another before it."""

    @web.middleware
    async def first(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith("/v1"):
            with suppress(InventoryUnavailable):  # what it last heard will do for reading
                await cluster.catch_up()
        return await handler(request)

    return first


def head_routes(inventory: Inventory) -> list[web.RouteDef]:
    async def heads(_: web.Request) -> web.Response:
        return json_response({"heads": inventory.cluster.documents(), "warnings": notices_of(inventory)})

    async def forget(request: web.Request) -> web.Response:
        address = (await read_body(request, _Forget)).address
        try:
            ip = Ip.parse(address)
        except ValueError as error:
            raise BadRequest(f"address {address!r}: {error}") from error
        granted(await inventory.cluster.forget(ip))
        await inventory.cluster.catch_up()
        return await heads(request)

    return [web.get("/v1/heads", heads), web.post("/v1/heads/forget", forget)]
