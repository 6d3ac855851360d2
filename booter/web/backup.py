"""The routes behind `booter backup` and `booter restore`."""

from aiohttp import web
from msgspec import Struct

from booter.inventory.protocol import Inventory
from booter.journal.event import Event, Level
from booter.journal.journal import Journal
from booter.model.backup import ONLY_A_CACHE, BadBackup
from booter.model.refusal import Reason
from booter.store.protocol import Archive
from booter.web.api_protocol import Failure, granted, json_response, read_query


class _Query(Struct):
    force: bool = False


def backup_routes(inventory: Inventory, journal: Journal) -> list[web.RouteDef]:
    def archive() -> Archive:
        if inventory.archive is None:
            raise Failure(409, Reason.UNSAFE_WITH_NAPI, ONLY_A_CACHE)
        return inventory.archive

    async def backup(_: web.Request) -> web.Response:
        return web.Response(body=await archive().backup(journal), content_type="application/json")

    async def restore(request: web.Request) -> web.Response:
        force = read_query(request, _Query).force
        try:
            restored = granted(await archive().restore(await request.read(), journal, force=force))
        except BadBackup as error:
            raise Failure(422, "bad-backup", f"{error}; nothing has changed") from error
        details = {"addresses": restored.addresses, "nics": restored.nics}
        journal.record(Event(kind="restored", level=Level.WARNING, details=details))
        return json_response(restored)

    return [web.get("/v1/backup", backup), web.post("/v1/restore", restore)]
