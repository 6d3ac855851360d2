"""sdc-booter's verbs and hn-netfile."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.daemon import run_booter
from tests.support.napi import POOL_UUID
from tests.support.packets import mac
from tests.support.sites import two_racks, write_site
from tests.support.triton import SMARTOS, bootfs


def printed(result):
    assert result.returncode == 0, result.stderr
    document = json.loads(result.stdout)
    assert result.stdout == json.dumps(document, indent=2) + "\n"
    return document


def fake_program(directory, name, script):
    (directory / name).write_text(f"#!/bin/sh\n{script}\n")
    (directory / name).chmod(0o755)
    return os.environ | {"PATH": str(directory)}


def test_verbs_print_what_the_services_say(dc):
    server = dc.add_server(1)
    assert printed(dc.run("ping-napi"))["healthy"] is True
    assert printed(dc.run("get-nic", "5254.0000.0001")) == dc.napi.nics[mac(1)]
    for name in (server, "default"):
        assert printed(dc.run("bootparams-cnapi", name)) == dc.cnapi.boot[name]
    refreshed = dc.run("full-cache-refresh")
    assert (refreshed.returncode, refreshed.stdout) == (0, "")


@pytest.mark.parametrize("with_daemon", [False, True])
def test_bootparams(dc, with_daemon):
    server = dc.add_server(1)
    dc.add_nic(server, 2, ["external"])
    if with_daemon:
        dc.start()
    nic, boot = dc.napi.nics[mac(1)], dc.cnapi.boot[server]
    args = boot["kernel_args"] | {"admin_rack_1_nic": mac(1), "external_nic": mac(2)}
    params = boot | {"kernel_args": args} | {k: nic[k] for k in ("ip", "netmask", "resolvers", "gateway")}
    assert list(printed(dc.run("bootparams", mac(1))).items()) == [
        ("adminNic", nic),
        ("aggrs", []),
        ("bootParams", params),
        ("nics", [nic, dc.napi.nics[mac(2)]]),
        ("adminPool", dc.napi.pools[POOL_UUID]),
        ("nictags", [dc.napi.tags["admin_rack_1"], dc.napi.tags["external"]]),
        ("platforms", dc.cnapi.platforms),
    ]

    assert dc.run("full-cache-refresh").returncode == 0
    dc.go_down()
    from_cache = dc.run("bootparams", mac(1))
    assert printed(from_cache) == {"bootParams": params} and "from the cache" in from_cache.stderr
    assert SMARTOS in dc.run("boot-gpxe", mac(1)).stdout


def test_unhealthy_napi_is_printed_and_fails(dc):
    dc.napi.outage = lambda: web.json_response({"healthy": False})
    result = dc.run("ping-napi")
    assert (result.returncode, json.loads(result.stdout)) == (1, {"healthy": False})


def test_verbs_say_that_they_are_for_triton(tmp_path):
    for verb in (["ping-napi"], ["boot-ipxe", mac(1)], ["full-cache-refresh"]):
        result = run_booter("-c", write_site(tmp_path, two_racks()), *verb)
        assert result.returncode == 1 and "for a Triton site" in result.stderr


def test_log_verbs_read_the_journal(tmp_path):
    env = fake_program(tmp_path, "journalctl", 'echo "$@"')
    assert [run_booter(verb, env=env).stdout.split() for verb in ("log", "lastlog", "tail")] == [
        ["--unit=booter", "--no-pager", *flags] for flags in ([], ["--lines=30"], ["--follow"])
    ]


def hn_netfile(dc, *args, env=os.environ):
    env = {**env, "BOOTER_CONFIG": str(write_site(dc.directory, dc.config()))}
    program = Path(sys.executable).with_name("hn-netfile")
    return subprocess.run([program, *args], capture_output=True, text=True, env=env, timeout=60)


@pytest.mark.parametrize("tag", ["admin", "admin_rack_1"])
def test_hn_netfile_prints_what_the_server_would_boot_with(dc, tag):
    server = dc.add_server(5, tag=tag)
    dc.add_nic(server, 9, ["external"])
    env = fake_program(dc.directory, "mdata-get", f'[ "$1" = sdc:server_uuid ] && echo {server}')
    results = [hn_netfile(dc, *args, env=env) for args in ([server], ["-v", "cn5"], [])]
    assert not dc.state.exists() and mac(5) in results[1].stderr
    dc.start()
    assert [each.stdout for each in results] == [dc.text(bootfs(mac(5))) + "\n"] * 3


def test_hn_netfile_finds_the_admin_nic_in_an_aggregation_or_says_why_not(dc):
    server = dc.add_server(5, tag="admin")
    del dc.napi.nics[mac(5)]["nic_tags_provided"]
    for name, cause in (("cn5", "provides an admin nic tag"), ("cn6", "no server")):
        result = hn_netfile(dc, name)
        assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr
    dc.aggregate(server, [5], ["admin"])
    assert printed(hn_netfile(dc, "cn5"))["nictags"][0]["mac"] == "aggr0"
