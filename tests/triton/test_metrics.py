"""/metrics on a Triton site: the services' calls, the caches, and what a scrape costs NAPI."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from aiohttp import web

from booter.triton import usage
from tests.support.daemon import wait_for
from tests.support.metrics import promtool, scrape, scrape_once
from tests.support.packets import mac
from tests.support.sites import loopback_site
from tests.support.triton import SECRET

RANGE = 231  # each network's, .20 to .250


def listings(napi):
    return sum(path == "/nics" for _, path, _ in napi.calls)


def test_every_call_is_timed_and_a_no_is_not_a_failure(dc):
    dc.add_server(1)
    daemon = dc.start(napi={"url": dc.napi.url.replace("//", f"//booter:{SECRET}@")})
    before = scrape_once(daemon, "network_used_addresses", 1, rack="1")
    dc.forget_calls()
    dc.boot(2)  # a new node, for which NAPI says 404
    assert daemon.run("full-cache-refresh").returncode == 0
    after = scrape(daemon)
    for name, service in {"napi": dc.napi, "cnapi": dc.cnapi}.items():
        first, last = (each("upstream_duration_seconds_count", service=name) for each in (before, after))
        assert last - first == len(service.calls) > 0
        assert after("upstream_failures_total", service=name) == 0
    assert SECRET not in after.text and after.series == before.series
    promtool("check", "metrics", text=after.text)


@pytest.mark.parametrize(
    "status, text", [(500, "{}"), (200, "<html>"), (404, "<html>"), (200, '[{"uuid": 1}]')]
)
def test_an_unusable_answer_is_one_failure(dc, status, text):
    daemon = dc.start()
    dc.cnapi.faults["/servers"] = lambda: web.Response(status=status, text=text)
    assert daemon.run("full-cache-refresh").returncode == 1
    assert scrape(daemon)("upstream_failures_total", service="cnapi") == 1


def test_a_reply_is_timed_with_its_wait_for_napi(dc):
    daemon = dc.start()
    dc.napi.provision_delay = 0.3
    assert dc.relay().ask("discover", mac(1)).kind == "offer"
    now = scrape(daemon)
    assert now("dhcp_reply_duration_seconds_count") == 1
    assert now("dhcp_reply_duration_seconds_bucket", le="0.25") == 0


def test_only_a_refresh_that_succeeds_makes_a_cache_young(dc):
    def confirmed_at():
        """Counted from a cache that nothing refreshes here, so that no clock is compared."""
        now = scrape(daemon)
        clock = now("cache_age_seconds", cache="addresses")
        return {name: clock - now("cache_age_seconds", cache=name) for name in ("networks", "boots")}

    daemon = dc.start()
    now = scrape_once(daemon, "network_free_addresses", RANGE, rack="1")
    assert [now("cache_refresh_interval_seconds", cache=each) for each in ("networks", "boots")] == [60, 300]
    assert max(confirmed_at().values()) < 0
    dc.go_down()
    assert daemon.run("full-cache-refresh").returncode == 1
    assert max(confirmed_at().values()) < 0
    dc.come_back()
    assert daemon.run("full-cache-refresh").returncode == 0
    assert min(confirmed_at().values()) > 0


def test_many_scrapes_share_one_count_and_none_waits_it_out(dc):
    dc.add_server(1)
    daemon = dc.start()
    dc.napi.delays["/nics"] = 30
    with ThreadPoolExecutor(8) as threads:
        scrapes = list(threads.map(scrape, [daemon] * 24))
    wait_for(lambda: listings(dc.napi), "the count")
    assert len(dc.calls) == 1
    for each in scrapes:
        assert each("network_free_addresses", rack="1") is None
        assert each("upstream_failures_total", service="napi") == 0  # so the call had not timed out


def test_a_scrape_answers_when_booter_starts_in_an_outage(dc):
    daemon = dc.start()
    dc.go_down()
    dc.restart()
    now = scrape(daemon)
    assert now("upstream_failures_total", service="napi") >= 1
    assert now("network_free_addresses", rack="1") is None
    promtool("check", "metrics", text=now.text)


async def test_when_addresses_are_counted_anew(dc, head, monkeypatch):
    async def free_after(seconds):
        clock.now += seconds
        return {name: each.free for name, each in (await head.inventory.addresses.recent_usage()).items()}

    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(usage, "time", clock)
    monkeypatch.setattr(usage, "PATIENCE_SECONDS", 60)
    await head.start(loopback_site(dc.napi.section))
    dc.add_server(1)  # booter has never heard from it
    assert (await free_after(0))["admin_rack_1"] == RANGE - 1

    dc.add_server(2)
    assert (await free_after(usage.RECOUNT_SECONDS - 1))["admin_rack_1"] == RANGE - 1
    dc.napi.outage = lambda: web.Response(status=503)
    for seconds in (1, usage.RETRY_SECONDS - 1):
        assert (await free_after(seconds))["admin_rack_1"] == RANGE - 1
        assert listings(dc.napi) == 2
    dc.napi.outage = None
    assert (await free_after(1))["admin_rack_1"] == RANGE - 2

    dc.napi.add_network("admin_rack_3", "127.65.3")
    await head.inventory.leases.look_again(mac(9), is_last_chance=True)
    assert (await free_after(0))["admin_rack_3"] == RANGE
