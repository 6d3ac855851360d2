"""The route that Prometheus scrapes."""

from aiohttp import hdrs, web

from booter.inventory.protocol import Inventory
from booter.journal.journal import Journal
from booter.metrics.scrape import CONTENT_TYPE, Scraper


def metrics_route(inventory: Inventory, journal: Journal) -> web.RouteDef:
    scraper = Scraper(inventory, journal)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await scraper.scrape(), headers={hdrs.CONTENT_TYPE: CONTENT_TYPE})

    return web.get("/metrics", metrics)
