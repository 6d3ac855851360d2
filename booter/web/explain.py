"""The routes behind `booter explain`."""

from aiohttp import web

from booter.explain.node import explain_node, never_heard
from booter.explain.rack import explain_rack
from booter.inventory.protocol import Inventory
from booter.journal.journal import Journal
from booter.model.refusal import Reason
from booter.web.api_protocol import Failure, json_response
from booter.web.names import mac_of, rack_named
from booter.web.views import free_in, node_document, node_documents


def explain_routes(inventory: Inventory, journal: Journal) -> list[web.RouteDef]:
    async def node(request: web.Request) -> web.Response:
        mac = mac_of(request.match_info["node"], inventory)
        steps = (await journal.timelines([mac]))[mac]
        held, site = inventory.known(mac), inventory.site
        if not (steps or held):  # NAPI may have it, though it has not booted from here
            held = [each for each in await inventory.assignments() if each.mac == mac]
        if not (steps or held or site.node_of(mac)):
            raise Failure(404, Reason.UNKNOWN_NODE, never_heard(mac, site))
        boot = inventory.boots.summaries.get(mac) if inventory.boots else None
        return json_response(
            explain_node(node_document(site, mac, list(held), boot, journal), steps, inventory, journal)
        )

    async def rack(request: web.Request) -> web.Response:
        rack = rack_named(request.match_info["rack"], inventory)
        assignments, usage = await inventory.assignments(), await inventory.usage()
        site, boots = inventory.site, inventory.boots.summaries if inventory.boots else {}
        nodes = node_documents(site, assignments, boots, journal, strangers=True, rack=rack)
        free = free_in(rack, site, usage)
        return json_response(await explain_rack(rack, nodes, free, inventory, journal))

    return [web.get("/v1/nodes/{node}/explain", node), web.get("/v1/racks/{rack}/explain", rack)]
