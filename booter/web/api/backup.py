"""The routes that take or give a whole file: backup, restore and import."""

from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from booter.inventory.protocol import Importer
from booter.journal.event import Event, EventKind, Level
from booter.journal.journal import Journal
from booter.model.backup import BadBackup
from booter.model.importing import MAX_ENTRIES, Entry
from booter.model.refusal import Refusal
from booter.store.protocol import Archive
from booter.web.api.common import Failure, granted, json_response, read_body, read_query

IMPORT_PATH = "/v1/import"
MAX_IMPORT_BYTES = 96 << 20  # room for the most entries, each with the longest name


class _Import(Struct, forbid_unknown_fields=True):
    entries: Annotated[list[Entry], Meta(max_length=MAX_ENTRIES)]
    dry_run: bool = False
    skip_other_networks: bool = False


def import_routes(importer: Importer | Refusal, journal: Journal) -> list[web.RouteDef]:
    async def take_over(request: web.Request) -> web.Response:
        import_leases = granted(importer).import_leases
        body = await read_body(request, _Import)
        outcome = await import_leases(
            body.entries, dry_run=body.dry_run, skip_other_networks=body.skip_other_networks
        )
        if (outcome.added or outcome.named) and not (body.dry_run or outcome.conflicts):
            journal.record(
                Event(EventKind.IMPORTED, details={"added": outcome.added, "named": outcome.named})
            )
        return json_response(outcome)

    return [web.post(IMPORT_PATH, take_over)]


class _Query(Struct):
    force: bool = False


def backup_routes(archive: Archive | Refusal, journal: Journal) -> list[web.RouteDef]:
    async def backup(_: web.Request) -> web.Response:
        return web.Response(body=await granted(archive).backup(journal), content_type="application/json")

    async def restore(request: web.Request) -> web.Response:
        force = read_query(request, _Query).force
        try:
            restored = granted(await granted(archive).restore(await request.read(), journal, force=force))
        except BadBackup as error:
            raise Failure(422, "bad-backup", f"{error}; nothing has changed") from error
        details = {"addresses": restored.addresses, "nics": restored.nics}
        journal.record(Event(EventKind.RESTORED, level=Level.WARNING, details=details))
        return json_response(restored)

    return [web.get("/v1/backup", backup), web.post("/v1/restore", restore)]
