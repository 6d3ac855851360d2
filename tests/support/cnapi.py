"""A stand-in for CNAPI, held by test_fake_services.py to answers derived from its source."""

import re

from aiohttp import web

from tests.support.stand_in import UUID, StandIn, missing

MAX_LIMIT = 1000


def _conflict(message):
    return web.json_response({"code": "InvalidArgument", "message": message}, status=409)


def _invalid(field, message, status=500):
    """CNAPI answers a value that fails one of its rules with 500."""
    errors = [{"field": field, "code": "Invalid", "message": message}]
    body = {"code": "InvalidParameters", "message": "Request parameters failed validation", "errors": errors}
    return web.json_response(body, status=status)


def _refuse_query(request, **patterns):
    """Returns CNAPI's answer to an unknown parameter or a bad value, or None for a good query."""
    for name in request.query:
        if name not in patterns:
            return _conflict(f"{name} is not an explicitly defined parameter")
    for name, value in request.query.items():
        if not re.fullmatch(patterns[name], value):
            return _invalid(name, f"Invalid value for param '{name}'")
    return None


def _refuse_server(uuid):
    if re.fullmatch(f"default|(?i:{UUID})", uuid):
        return None
    return _conflict("Invalid server_uuid")


class Cnapi(StandIn):
    def __init__(self, host=None):
        self.boot, self.servers, self.platforms = {}, [], {}
        super().__init__(host)

    def load(self, state):
        self.boot, self.servers, self.platforms = (state[key] for key in ("boot", "servers", "platforms"))

    def routes(self):
        return [
            web.get("/boot/{server}", self._boot),
            web.get("/servers", self._servers),
            web.get("/servers/{uuid}", self._server),
            web.get("/platforms", self._platforms),
        ]

    async def _boot(self, request):
        server = request.match_info["server"]
        if (refusal := _refuse_server(server)) is not None:
            return refusal
        return web.json_response(self.boot[server]) if server in self.boot else missing(f"Server {server}")

    async def _servers(self, request):
        query = request.query
        refusal = _refuse_query(request, hostname=r"(\S(.*\S)?)?", limit="-?[0-9]+", offset="-?[0-9]+")
        if refusal is not None:
            return refusal
        limit = int(query.get("limit", MAX_LIMIT))
        if not 1 <= limit <= MAX_LIMIT:
            return _invalid("limit", f"limit must be in the range 1-{MAX_LIMIT} (inclusive)", status=400)
        servers = [each for each in self.servers if query.get("hostname") in (None, each["hostname"])]
        page = sorted(servers, key=lambda each: each["uuid"])[int(query.get("offset", 0)) :]
        return web.json_response(page[:limit])

    async def _server(self, request):
        uuid = request.match_info["uuid"]
        for refusal in (_refuse_server(uuid), _refuse_query(request)):
            if refusal is not None:
                return refusal
        found = next((each for each in self.servers if each["uuid"] == uuid), None)
        return web.json_response(found) if found else missing(f"Server {uuid}")

    async def _platforms(self, request):
        if (refusal := _refuse_query(request, os="(?i:true|false)")) is not None:
            return refusal
        if request.query.get("os", "").lower() == "true":
            return web.json_response(self.platforms)
        latest = max(self.platforms, default=None)
        return web.json_response(
            {stamp: {"latest": True} if stamp == latest else {} for stamp in self.platforms}
        )
