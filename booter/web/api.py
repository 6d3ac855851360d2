"""The management API. docs/commands.md lists its routes."""

import hmac
from collections.abc import Awaitable, Callable
from importlib.metadata import version

import msgspec
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from booter.config.table import ConfigError
from booter.inventory.protocol import Inventory, InventoryUnavailable
from booter.journal.event import Event
from booter.journal.journal import Journal
from booter.model.addresses import Ip, Mac, parse_mac
from booter.model.refusal import Reason, Refusal
from booter.web.views import node_documents, rack_documents

MAX_CONNECTIONS = 256
MAX_BODY_BYTES = 64 << 10
_MAX_CHOICES_SHOWN = 20


class _Release(msgspec.Struct, forbid_unknown_fields=True):
    node: str
    address: str | None = None


class _Failure(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        self.status, self.reason, self.message = status, reason, message


def _json(document: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), status=status, content_type="application/json")


class Api:
    def __init__(
        self, inventory: Inventory, journal: Journal, token: str, reload: Callable[[], Awaitable[list[str]]]
    ) -> None:
        self._inventory = inventory
        self._journal = journal
        self._token = token
        self._reload_site = reload
        self.app = web.Application(middlewares=[self._guard], client_max_size=MAX_BODY_BYTES)
        self.app.add_routes(
            [
                web.get("/healthz", self._health),
                web.get("/v1/status", self._status),
                web.get("/v1/nodes", self._nodes),
                web.get("/v1/racks", self._racks),
                web.post("/v1/release", self._release),
                web.post("/v1/reload", self._reload),
            ]
        )

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Checks the token, and gives every error the same JSON form."""
        if request.path.startswith("/v1") and not self._has_token(request):
            message = "send 'Authorization: Bearer TOKEN', with the token in state_dir/api-token"
            response = _json({"reason": "unauthorized", "message": message}, 401)
            response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
            return response
        try:
            return await handler(request)
        except _Failure as failure:
            return _json({"reason": failure.reason, "message": failure.message}, failure.status)
        except InventoryUnavailable as error:
            return _json({"reason": Reason.INVENTORY_UNAVAILABLE, "message": str(error)}, 503)
        except ConfigError as error:
            return _json({"reason": "bad-site-file", "message": str(error), "faults": error.faults}, 422)
        except web.HTTPClientError as error:
            return _json({"reason": "bad-request", "message": error.text}, error.status)

    def _has_token(self, request: web.Request) -> bool:
        scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        given = token.strip().encode(errors="replace")
        return scheme.lower() == "bearer" and hmac.compare_digest(given, self._token.encode())

    async def _health(self, _: web.Request) -> web.Response:
        return _json({"status": "ok"})  # the daemon starts this listener last

    async def _status(self, _: web.Request) -> web.Response:
        server = self._inventory.site.server
        return _json(
            {
                "version": version("booter"),
                "address": str(server.address),
                "ports": {"dhcp": server.dhcp_port, "tftp": server.tftp_port, "http": server.http_port},
                "events": dict(self._journal.events),
                "refusals": dict(self._journal.refusals),
            }
        )

    async def _nodes(self, request: web.Request) -> web.Response:
        assignments = await self._inventory.assignments()
        site = self._inventory.site
        strangers = request.query.get("all") in ("true", "1")
        nodes = node_documents(site, assignments, self._journal, strangers=strangers)
        if (name := request.query.get("rack")) is None:
            return _json(nodes)
        if (rack := site.topology.rack_named(name.strip())) is None:
            racks = [each.id for each in site.topology.racks.values()]
            shown = ", ".join(racks[:_MAX_CHOICES_SHOWN]) + (", ..." if racks[_MAX_CHOICES_SHOWN:] else "")
            raise _Failure(
                404, Reason.UNKNOWN_RACK, f"there is no rack {name!r}; the racks are: {shown or 'none'}"
            )
        return _json([node for node in nodes if node["rack"] == rack.id])

    async def _racks(self, _: web.Request) -> web.Response:
        usage = await self._inventory.usage()
        return _json(rack_documents(self._inventory.site, usage))

    async def _release(self, request: web.Request) -> web.Response:
        try:
            body = msgspec.json.decode(await request.read(), type=_Release)
        except (ValueError, msgspec.DecodeError) as error:
            raise _Failure(400, "bad-request", f"the body must be JSON with a node: {error}") from error
        try:
            ip = None if body.address is None else Ip.parse(body.address)
        except ValueError as error:
            raise _Failure(400, "bad-request", f"address {body.address!r}: {error}") from error
        mac = self._mac_of(body.node)
        freed = await self._inventory.release(mac, ip)
        if isinstance(freed, Refusal):
            raise _Failure(409, freed.reason, freed.message)
        if not freed:
            raise _Failure(
                404, Reason.UNKNOWN_NODE, f"{mac} does not hold {ip or 'an address'}; see 'booter nodes'"
            )
        if not await self._inventory.find(mac):
            self._journal.forget(mac)
        addresses = [str(each) for each in freed]
        self._journal.record(Event(kind="freed", mac=mac, details={"ip": ",".join(addresses)}))
        return _json({"mac": mac, "released": addresses})

    def _mac_of(self, node: str) -> Mac:
        for each in self._inventory.site.nodes.values():
            if each.hostname.lower() == node.strip().lower():
                return each.mac
        try:
            return parse_mac(node)
        except ValueError:
            raise _Failure(
                404, Reason.UNKNOWN_NODE, f"{node!r} is neither a node's name nor a MAC address"
            ) from None

    async def _reload(self, _: web.Request) -> web.Response:
        return _json({"warnings": await self._reload_site()})
