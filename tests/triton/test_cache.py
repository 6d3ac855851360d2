"""The cache's refresh and purge, and what it takes over from sdc-booter and from an earlier booter."""

import json
import sqlite3
from contextlib import closing

from aiohttp import web

from tests.support.daemon import wait_for
from tests.support.packets import mac
from tests.support.triton import LINUX, NEWER, SECRET, SMARTOS, bootfs, module, script_name

QUICK = {"refreshIntervalSeconds": 0.1, "purgeIntervalSeconds": 0.1, "maxCacheFileAgeSeconds": 0.1}


def cached(dc):
    with closing(sqlite3.connect(dc.state / "napi-cache.db")) as database:
        return dict(database.execute("SELECT mac, platform FROM boots"))


def test_refresh_of_2500_nics_misses_none(dc):
    for rack in range(20):
        dc.napi.add_network(f"admin_rack_p{rack}", f"127.66.{rack}")
    for number in range(2500):
        dc.add_server(number + 1, tag=f"admin_rack_p{number // 125}")
    dc.start()
    assert dc.daemon.json("full-cache-refresh") == {"nics": 2500}
    assert (dc.cnapi.count("GET", "/boot"), dc.cnapi.count("GET", "/platforms")) == (2500, 1)

    dc.go_down()
    dc.restart()
    for number in range(1, 2501):
        assert f"-B hostname=cn{number}," in dc.text(script_name(mac(number)))


def test_background_refresh_follows_cnapi(dc):
    server = dc.add_server(1)
    dc.napi.put_nic(dc.napi.nics[mac(1)] | {"mac": mac(2), "ip": "127.65.1.9", "belongs_to_uuid": "a-zone"})
    dc.start(cache={"refreshIntervalSeconds": 0.1})
    wait_for(lambda: cached(dc) == {mac(1): SMARTOS}, "the first refresh")
    dc.cnapi.boot[server]["platform"] = NEWER
    wait_for(lambda: cached(dc) == {mac(1): NEWER}, "another")


def test_one_bad_server_does_not_keep_the_others_from_being_refreshed(dc):
    for number in (1, 2, 3):
        dc.add_server(number, platform="no/such" if number == 2 else SMARTOS)
    result = dc.run("full-cache-refresh")
    assert result.returncode == 1 and "1 of 3 NICs" in result.stderr and mac(2) in result.stderr
    assert cached(dc).keys() == {mac(1), mac(3)}


def test_purge_drops_what_is_gone_but_nothing_during_an_outage(dc):
    dc.add_server(1)
    dc.add_server(2)
    dc.start(cache=QUICK)
    wait_for(lambda: len(cached(dc)) == 2, "a refresh")

    dc.cnapi.outage = lambda: web.Response(status=503)
    dc.daemon.logged("not refreshed in full")
    del dc.napi.nics[mac(2)]
    failures = dc.daemon.log.count("not refreshed in full")
    wait_for(lambda: dc.daemon.log.count("not refreshed in full") > failures + 1, "more tries")
    assert len(cached(dc)) == 2

    dc.cnapi.outage = None
    wait_for(lambda: cached(dc).keys() == {mac(1)}, "the purge")


def test_entry_that_is_gone_stays_until_it_is_old(dc):
    dc.add_server(1)
    dc.add_server(2)
    dc.start(cache=QUICK | {"maxCacheFileAgeSeconds": 3600})
    wait_for(lambda: len(cached(dc)) == 2, "a refresh")
    del dc.napi.nics[mac(2)]
    dc.forget_calls()
    wait_for(lambda: dc.cnapi.count("GET", "/servers") >= 3, "more refreshes")
    assert len(cached(dc)) == 2


def leave_old_cache(dc, number, platform):
    params = {
        "platform": platform,
        "kernel_args": {"hostname": f"old{number}", "rabbitmq": SECRET, "admin_rack_1_nic": mac(number)},
        "kernel_flags": {},
        "boot_modules": [module("conf", b"kept")],
        "ip": f"127.65.1.{100 + number}",
        "netmask": "255.255.255.0",
        "resolvers": [],
        "gateway": "127.65.1.1",
    }
    dc.put(f"cache/{mac(number)}.json", json.dumps(params, indent=2))


def test_switch_during_an_outage_boots_from_sdc_booters_cache(dc):
    leave_old_cache(dc, 1, SMARTOS)
    dc.put(bootfs(mac(1)), '{\n  "vnics": []\n}')
    leave_old_cache(dc, 2, LINUX)
    dc.put(f"os/{LINUX}/platform/x86_64/vmlinuz")
    dc.put(f"cache/{mac(3)}.json", f'{{"kernel_args": "{SECRET}')
    before = dc.tree()
    dc.go_down()
    dc.start()

    ack = dc.relay().lease(mac(1))
    assert (ack.ip, ack.options["router"]) == ("127.65.1.101", "127.65.1.1")
    assert "-B hostname=old1," in dc.boot(1)
    assert (dc.text(bootfs(mac(1))), dc.text(bootfs(mac(1), "conf"))) == ('{\n  "vnics": []\n}', "kept")
    assert "/x86_64/vmlinuz" in dc.boot(2)
    dc.daemon.logged("warning", f"{mac(3)}.json was not imported")
    assert dc.tree().items() >= before.items() and SECRET not in dc.daemon.log


def test_old_cache_is_imported_once_and_the_services_outrank_it(dc):
    leave_old_cache(dc, 1, NEWER)
    leave_old_cache(dc, 2, NEWER)
    dc.add_server(1)
    dc.start()
    assert "-B hostname=cn1," in dc.boot(1)
    assert dc.get(script_name(mac(2))).status == 404
    dc.go_down()
    dc.restart()
    assert "-B hostname=cn1," in dc.boot(1)
    assert cached(dc).keys() == {mac(1)}
