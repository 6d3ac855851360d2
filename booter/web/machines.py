"""The routes behind `booter boot` and `booter replace`."""

import asyncio

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from booter.inventory.protocol import Inventory
from booter.journal.event import Event
from booter.journal.handovers import record_handover
from booter.journal.journal import Journal
from booter.model.addresses import NO_NICS, Mac
from booter.model.lookup import find_platform, find_rack
from booter.model.machine import BootOrder
from booter.model.node import is_vacancy
from booter.model.refusal import BadRequest, NotFound, Reason
from booter.web.api_protocol import Failure, granted, json_response, read_body
from booter.web.heads import notices_of
from booter.web.names import mac_of
from booter.web.views import Document, known_document, machines_in


class _Boot(Struct, forbid_unknown_fields=True):
    node: str | None = None
    rack: str | None = None
    platform: str | None = None
    once: bool = False
    clear: bool = False

    def __post_init__(self) -> None:
        if (self.node is None) == (self.rack is None):
            raise BadRequest("give a node or a rack, and not both")
        if self.clear == (self.platform is not None) or (self.clear and self.once):
            raise BadRequest("give a platform, or clear alone")


class _Replace(Struct, forbid_unknown_fields=True):
    old: str
    new: str


class MachineRoutes:
    def __init__(self, inventory: Inventory, journal: Journal) -> None:
        self._inventory = inventory
        self._journal = journal
        self.routes = [web.post("/v1/boot", self._boot), web.post("/v1/replace", self._replace)]

    async def _boot(self, request: web.Request) -> web.Response:
        body, inventory = await read_body(request, _Boot), self._inventory
        if (site := inventory.site).cnapi:
            raise Failure(
                409, Reason.UNSAFE_WITH_NAPI, "with [cnapi], CNAPI says what a node boots; set it there"
            )
        order = (
            None
            if body.platform is None
            else BootOrder(find_platform(body.platform, site.platforms), body.once)
        )
        macs = await (self._in_rack(body.rack) if body.rack is not None else self._named(body.node or ""))
        # Queued in one turn of the loop, so that they share a commit.
        machines = await asyncio.gather(
            *(inventory.machines.change(mac, lambda each: replace(each, order=order)) for mac in macs)
        )
        details = {"platform": order.platform, "once": order.once or None} if order else {}
        for mac in macs:
            self._journal.record(
                Event(kind="ordered" if order else "order-cleared", mac=mac, details=details)
            )
        platform = site.platforms.get(order.platform) if order else None
        refusals = filter(None, (platform.refusal_for(each.cpu) for each in machines)) if platform else ()
        return json_response(
            {
                "nodes": [self._document(mac) for mac in macs],
                "warnings": [*dict.fromkeys(map(str, refusals)), *notices_of(inventory)],
            }
        )

    async def _in_rack(self, name: str) -> list[Mac]:
        rack = find_rack(name, self._inventory.site.topology)
        if macs := await machines_in(rack, self._inventory):
            return macs
        message = f"rack {rack.id} has no node yet; for its first boot, set platform in [racks.{rack.id}]"
        raise NotFound(Reason.UNKNOWN_NODE, message)

    async def _named(self, name: str) -> list[Mac]:
        inventory = self._inventory
        mac = inventory.site.macs_of(mac_of(name, inventory))[0]
        is_known = inventory.site.node_of(mac) or self._journal.progress(mac) or await inventory.find(mac)
        if not is_known and inventory.machines.get(mac).is_blank:
            raise NotFound(
                Reason.UNKNOWN_NODE, f"{mac} is not declared and has not been heard; see 'booter nodes'"
            )
        return [mac]

    async def _replace(self, request: web.Request) -> web.Response:
        body, inventory = await read_body(request, _Replace), self._inventory
        if inventory.seats is None:
            raise Failure(
                409, Reason.UNSAFE_WITH_NAPI, "NAPI keeps whose NIC has which address; change it there"
            )
        old, new = mac_of(body.old, inventory), mac_of(body.new, inventory)
        if old == new or new in NO_NICS or is_vacancy(new):
            raise BadRequest(f"{body.new!r} is not the MAC of another NIC")
        handover = granted(await inventory.seats.replace(old, new))
        node = self._document(new)
        record_handover(self._journal, handover, node["rack"])
        return json_response(node)

    def _document(self, mac: Mac) -> Document:
        return known_document(self._inventory, self._journal, mac)
