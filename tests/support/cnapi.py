"""A stand-in for CNAPI, held by test_stand_ins.py to answers derived from its source."""

import re

from aiohttp import web

from tests.support.stand_in import StandIn, missing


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
        if not re.fullmatch(r"default|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", server):
            return web.json_response(
                {"code": "InvalidArgument", "message": "Invalid server_uuid"}, status=409
            )
        return web.json_response(self.boot[server]) if server in self.boot else missing(f"Server {server}")

    async def _servers(self, request):
        query = request.query
        assert query.keys() <= {"hostname", "limit", "offset"} and int(query.get("limit", 1)) <= 1000
        servers = [each for each in self.servers if query.get("hostname") in (None, each["hostname"])]
        page = sorted(servers, key=lambda each: each["uuid"])[int(query.get("offset", 0)) :]
        return web.json_response(page[: int(query.get("limit", 1000))])

    async def _server(self, request):
        uuid = request.match_info["uuid"]
        found = next((each for each in self.servers if each["uuid"] == uuid), None)
        return web.json_response(found) if found else missing(f"Server {uuid}")

    async def _platforms(self, request):
        assert dict(request.query) == {"os": "true"}
        return web.json_response(self.platforms)
