"""A stand-in for VMAPI 9.16.0, with the one call that booter makes. Its errors follow VMAPI's source."""

import re

from aiohttp import web

from tests.support.stand_in import UUID, StandIn, missing


class Vmapi(StandIn):
    def __init__(self, host=None):
        self.vms = {}  # by UUID
        super().__init__(host)

    def routes(self):
        return [web.get("/vms/{uuid}", self._vm)]

    async def _vm(self, request):
        uuid = request.match_info["uuid"]
        if not re.fullmatch(UUID, uuid):  # Unlike CNAPI, it refuses capitals.
            errors = [{"field": "uuid", "code": "Invalid", "message": "Invalid UUID"}]
            body = {"code": "ValidationFailed", "message": "Invalid Parameters", "errors": errors}
            return web.json_response(body, status=409)
        return web.json_response(self.vms[uuid]) if uuid in self.vms else missing("VM")
