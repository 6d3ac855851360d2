"""NAPI and CNAPI down, slow or answering nonsense."""

from urllib.parse import unquote

import pytest
from aiohttp import web

from tests.support.packets import mac
from tests.support.triton import LINUX, NEWER, SECRET, SMARTOS, bootfs, menu_name, module, script_name


def all_files(dc, number):
    names = menu_name(mac(number)), bootfs(mac(number)), bootfs(mac(number), "conf")
    return [dc.boot(number), *map(dc.text, names)]


@pytest.mark.parametrize("platform", [SMARTOS, LINUX])
def test_known_node_boots_the_same_after_a_restart_with_both_down(dc, platform):
    dc.add_server(1, platform=platform, boot_modules=[module("conf")])
    dc.start()
    before = all_files(dc, 1)
    dc.go_down()
    assert all_files(dc, 1) == before
    dc.restart()
    assert all_files(dc, 1) == before
    dc.daemon.logged("warning", mac(1), "boots from the cache")

    assert "reason=inventory-unavailable" in dc.refusal(2)
    dc.come_back()
    assert NEWER in dc.boot(2)
    assert SECRET not in dc.daemon.log


def test_starts_with_both_down_and_nothing_cached(dc):
    dc.go_down()
    dc.start()
    assert "reason=inventory-unavailable" in dc.refusal(1)
    assert dc.get(script_name(mac(1))).status == 503
    dc.come_back()
    assert NEWER in dc.boot(1)


@pytest.mark.parametrize("service", ["napi", "cnapi"])
def test_known_node_does_not_wait_for_a_hung_service(dc, service):
    server = dc.add_server(1)
    dc.start()
    before = dc.boot(1)
    dc.cnapi.boot[server]["platform"] = NEWER
    getattr(dc, service).delay = 5
    dc.restart()
    assert dc.boot(1) == before, "the service would have answered with the new platform"


def test_patience_with_a_busy_service_has_an_end(dc):
    server = dc.add_server(1)
    dc.start()
    before = dc.boot(1)
    dc.cnapi.boot[server]["platform"] = "fresh"
    dc.cnapi.delays = {"/platforms": 9.5}
    assert dc.boot(1) == before, "CNAPI would have answered before the call timed out"


BAD_ANSWERS = {
    "500": lambda: web.json_response({"code": "InternalError", "message": SECRET}, status=500),
    "503": lambda: web.Response(status=503),
    "no-body": lambda: web.Response(),
    "null": lambda: web.json_response(None),
    "empty": lambda: web.json_response({}),
    "not-json": lambda: web.Response(text=f"<html>{SECRET}"),
    "cut-short": lambda: web.Response(text=f'{{"kernel_args": {{"rabbitmq": "{SECRET}'),
    "a-proxys-404": lambda: web.Response(text="no such host", status=404),
    "redirect": lambda: web.Response(status=302, headers={"Location": "/ping"}),
    "wrong-items": lambda: web.json_response([SECRET]),
    "too-deep": lambda: web.Response(text="[" * 100_000),
}


@pytest.mark.parametrize("path", ["/nics/", "/nics", "/aggregations", "/boot"])
def test_a_bad_answer_to_any_call_gives_the_cached_script_or_a_refusal(dc, path):
    dc.add_nic(dc.add_server(1), 9, ["external"])
    dc.add_server(2)
    dc.start()
    before = dc.boot(1)
    for name, answer in BAD_ANSWERS.items():
        dc.napi.faults = dc.cnapi.faults = {path: answer}
        assert dc.boot(1) == before, name
        assert "reason=inventory-unavailable" in dc.refusal(2), name
    assert {method for method, _, _ in dc.calls} == {"GET"}
    assert SECRET not in dc.daemon.log


def test_an_empty_list_of_a_servers_nics_is_not_believed(dc):
    dc.add_nic(dc.add_server(1), 9, ["external"])
    dc.start()
    before = dc.boot(1)
    dc.napi.faults = {"/nics": lambda: web.json_response([])}
    assert dc.boot(1) == before


@pytest.mark.parametrize(
    "change",
    [
        {"platform": "../../etc"},
        {"platform": None},
        {"boot_modules": [module("conf") | {"type": "url"}]},
        {"boot_modules": [module("conf") | {"content": "!?"}]},
        {"boot_modules": [module("conf", bytes(1 << 20))]},
    ],
)
def test_parameters_that_cannot_boot_leave_the_last_good_ones(dc, change):
    server = dc.add_server(1)
    dc.start()
    before = dc.boot(1)
    dc.cnapi.boot[server] |= change
    assert dc.boot(1) == before
    dc.daemon.logged("warning", mac(1), "boots from the cache")


def test_optional_keys_may_be_missing(dc):
    server = dc.add_server(1)
    dc.cnapi.boot[server] = {"platform": SMARTOS}
    nic = dc.napi.nics[mac(1)]
    dc.napi.nics[mac(1)] = {key: nic[key] for key in ("mac", "ip", "belongs_to_uuid", "nic_tag")}
    dc.start()
    assert f'unix -B admin_nic={mac(1)},console=text,text-mode="115200,8,n,1,-"\n' in dc.boot(1)


def test_failing_list_of_platforms_holds_up_only_a_node_on_a_new_one(dc):
    server = dc.add_server(1)
    dc.add_server(2, platform="fresh")
    dc.start()
    dc.cnapi.faults = {"/platforms": BAD_ANSWERS["500"]}
    dc.restart()
    dc.cnapi.boot[server]["platform"] = LINUX
    assert "/x86_64/vmlinuz" in dc.boot(1)
    assert "reason=inventory-unavailable" in dc.refusal(2), "it is not guessed to be SmartOS"


def test_nic_deleted_in_napi_is_not_served_from_the_cache(dc):
    dc.add_server(1)
    dc.start()
    dc.boot(1)
    del dc.napi.nics[mac(1)]
    assert dc.get(script_name(mac(1))).status == 404
    dc.go_down()
    dc.restart()
    assert "reason=inventory-unavailable" in dc.refusal(1)


def test_passwords_go_to_the_services_and_not_to_the_log(dc):
    dc.start(
        napi={"username": "admin", "password": "p@ss/word"}, cnapi={"username": "root", "password": SECRET}
    )
    dc.boot(1)
    assert dc.napi.last_headers["Authorization"] == "Basic YWRtaW46cEBzcy93b3Jk"
    assert dc.cnapi.last_headers["Authorization"] == "Basic cm9vdDpodW50ZXIy"
    dc.go_down()
    dc.restart()
    dc.refusal(2)
    said = dc.daemon.log + dc.run("check").stdout + dc.run("ping-napi").stderr
    assert "cannot reach" in said and SECRET not in said and "ss/word" not in unquote(said)


def test_agent_false_turns_keep_alive_off(dc):
    dc.start(agent=False)
    dc.boot(1)
    assert dc.napi.last_headers["Connection"] == dc.cnapi.last_headers["Connection"] == "close"
