"""The management API. docs/commands.md lists its routes."""

import hmac
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import TypeVar

import msgspec
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from booter.config.table import ConfigError
from booter.inventory.protocol import BootSource, Inventory, InventoryUnavailable, UnknownNode
from booter.journal.event import Event
from booter.journal.journal import Journal
from booter.model.addresses import Ip, Mac, parse_mac
from booter.model.network import Rack
from booter.model.nic_tag import ADMIN
from booter.model.place import Place
from booter.model.refusal import Reason, Refusal
from booter.web.views import node_documents, rack_documents

T = TypeVar("T")

MAX_CONNECTIONS = 256
MAX_BODY_BYTES = 64 << 10
_MAX_CHOICES_SHOWN = 20


class _Release(msgspec.Struct, forbid_unknown_fields=True):
    node: str
    address: str | None = None


class _Move(msgspec.Struct, forbid_unknown_fields=True):
    node: str
    rack: str


class _Failure(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        self.status, self.reason, self.message = status, reason, message


def _json(document: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), status=status, content_type="application/json")


async def _body(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (ValueError, msgspec.DecodeError) as error:
        raise _Failure(400, "bad-request", f"the body must be JSON with a node: {error}") from error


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
                web.get("/v1/nodes/{node}/boot", self._boot),
                web.post("/v1/move", self._move),
                web.post("/v1/refresh", self._refresh),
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
        except UnknownNode as error:
            return _json({"reason": Reason.UNKNOWN_NODE, "message": str(error)}, 404)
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
        boots = self._inventory.boots.summaries if self._inventory.boots else {}
        nodes = node_documents(site, assignments, boots, self._journal, strangers=strangers)
        if (name := request.query.get("rack")) is None:
            return _json(nodes)
        rack = self._rack_named(name)
        return _json([node for node in nodes if node["rack"] == rack.id])

    async def _racks(self, _: web.Request) -> web.Response:
        usage = await self._inventory.usage()
        return _json(rack_documents(self._inventory.site, usage))

    async def _release(self, request: web.Request) -> web.Response:
        body = await _body(request, _Release)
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

    async def _move(self, request: web.Request) -> web.Response:
        body = await _body(request, _Move)
        mac, site = self._mac_of(body.node), self._inventory.site
        rack = None if body.rack.strip().lower() == ADMIN else self._rack_named(body.rack)
        networks = tuple(
            each
            for each in site.networks
            if each.tag.purpose == ADMIN and site.topology.rack_of(each) is rack
        )
        if not networks:
            raise _Failure(404, Reason.UNKNOWN_RACK, f"there is no admin network for {body.rack!r}")
        place = Place(networks, rack, "command")
        if isinstance(ip := await self._inventory.move(mac, place), Refusal):
            raise _Failure(404 if ip.reason is Reason.UNKNOWN_NODE else 409, ip.reason, ip.message)
        self._journal.forget(mac)
        return _json({"mac": mac, "ip": str(ip), "nic_tag": str(place.tag)})

    async def _boot(self, request: web.Request) -> web.Response:
        return _json(await self._boots().describe(self._mac_of(request.match_info["node"])))

    async def _refresh(self, _: web.Request) -> web.Response:
        return _json({"nics": await self._boots().refresh()})

    def _boots(self) -> BootSource:
        if self._inventory.boots is None:
            raise _Failure(409, "not-triton", "this site has no [cnapi]; this is for a Triton site")
        return self._inventory.boots

    def _rack_named(self, name: str) -> Rack:
        topology = self._inventory.site.topology
        if (rack := topology.rack_named(name.strip())) is None:
            racks = [each.id for each in topology.racks.values()]
            shown = ", ".join(racks[:_MAX_CHOICES_SHOWN]) + (", ..." if racks[_MAX_CHOICES_SHOWN:] else "")
            raise _Failure(
                404, Reason.UNKNOWN_RACK, f"there is no rack {name!r}; the racks are: {shown or 'none'}"
            )
        return rack

    def _mac_of(self, node: str) -> Mac:
        name, boots = node.strip().lower(), self._inventory.boots
        for each in self._inventory.site.nodes.values():
            if each.hostname.lower() == name:
                return each.mac
        try:
            return parse_mac(node)
        except ValueError:
            summaries = boots.summaries.items() if boots else ()
            macs = [mac for mac, each in summaries if (each.hostname or "").lower() == name and name]
        if len(macs) > 1:
            raise _Failure(400, "bad-request", f"{node!r} is the name of {' and '.join(macs)}; give one MAC")
        if not macs:
            raise _Failure(404, Reason.UNKNOWN_NODE, f"{node!r} is neither a node's name nor a MAC address")
        return macs[0]

    async def _reload(self, _: web.Request) -> web.Response:
        return _json({"warnings": await self._reload_site()})
