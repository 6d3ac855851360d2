"""The route behind `booter import`."""

from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from booter.inventory.protocol import Inventory
from booter.journal.event import Event
from booter.journal.journal import Journal
from booter.model.importing import MAX_ENTRIES, Entry
from booter.model.refusal import Reason
from booter.web.api_protocol import Failure, json_response, read_body

IMPORT_PATH = "/v1/import"
MAX_IMPORT_BYTES = 96 << 20  # room for the most entries, each with the longest name


class _Import(Struct, forbid_unknown_fields=True):
    entries: Annotated[list[Entry], Meta(max_length=MAX_ENTRIES)]
    dry_run: bool = False
    skip_other_networks: bool = False


def import_routes(inventory: Inventory, journal: Journal) -> list[web.RouteDef]:
    async def take_over(request: web.Request) -> web.Response:
        if inventory.identities is None:
            message = "with [napi], NAPI keeps every address, so nothing can be imported; add the NICs there"
            raise Failure(409, Reason.UNSAFE_WITH_NAPI, message)
        body = await read_body(request, _Import)
        outcome = await inventory.identities.adopt(
            body.entries, dry_run=body.dry_run, skip_other_networks=body.skip_other_networks
        )
        if (outcome.added or outcome.named) and not (body.dry_run or outcome.conflicts):
            journal.record(Event(kind="imported", details={"added": outcome.added, "named": outcome.named}))
        return json_response(outcome)

    return [web.post(IMPORT_PATH, take_over)]
