"""config.json, and [cnapi] in a TOML site."""

import json
import sys
from dataclasses import replace

import pytest

from booter.config.site_file import load_site
from booter.config.table import ConfigError
from booter.config.warnings import site_warnings
from tests.support.daemon import run_booter
from tests.support.needs import REPOSITORY
from tests.support.triton import SECRET, merged

EXAMPLE = REPOSITORY / "examples/config.json"
CONFIG = json.loads(EXAMPLE.read_text())
TOML = (REPOSITORY / "examples/triton.toml").read_text()


@pytest.fixture
def load(tmp_path):
    def load(text=None, name="config.json", **changes):
        (tmp_path / name).write_bytes((text or json.dumps(merged(CONFIG, changes))).encode())
        return replace(load_site(tmp_path / name), source=None)

    return load


def faults_of(load, *args, **changes):
    with pytest.raises(ConfigError) as raised:
        load(*args, **changes)
    return [fault.split(": ", 1)[1] for fault in raised.value.faults]


def test_both_examples_are_the_same_site_with_tritons_defaults(load):
    site = load()
    assert site == load(TOML, "site.toml") and site_warnings(site, files=False) == []
    choices = site.relay.on_conflict, site.leases.on_move, site.relay.reply_to, site.server.node_files
    assert choices == ("circuit-id", "refuse", "source", "anyone")


def test_file_as_people_save_it(load):
    text = "\ufeff" + EXAMPLE.read_text().replace("\n", "\r\n").replace("serverIp", "serverIP")
    assert load(text, "CONFIG.JSON") == load(port="67", resolvers=None, overlay={"portolan": ""}) == load()
    assert load(port=67.0) == load()


def test_ipxe_http_is_off_unless_config_json_turns_it_on(load):
    assert load(ipxeHTTP=None).cnapi.ipxe_http is False


def test_faults_name_config_jsons_own_keys(load):
    faults = faults_of(
        load, serverIp="10.64.0", adminUuid=None, netmask="255.0.255.0", cache={"refreshConcurrency": 0}
    )
    assert sorted(fault.split()[0].rstrip(":") for fault in faults) == [
        "adminUuid",
        "cache.refreshConcurrency",
        "netmask",
        "serverIp",
    ]


@pytest.mark.parametrize(
    "text, cause",
    [
        # Since 3.13, Python points at the comma and not at the brace after it.
        ('{\n"port": 67,\n}', "line 2" if sys.version_info >= (3, 13) else "line 3"),
        ("[]", "one JSON object"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=["comma", "list", "deep"],
)
def test_broken_json(load, text, cause):
    (fault,) = faults_of(load, text)
    assert cause in fault


def test_no_fault_quotes_a_password(load):
    broken_line = json.dumps(merged(CONFIG, {"napi": {"password": SECRET}}), indent=2)
    for faults in (
        faults_of(load, napi={"url": "ftp://napi", "username": "admin", "password": SECRET}),
        faults_of(load, napi={"username": "admin", "password": [SECRET]}),
        faults_of(load, broken_line.replace(f'"{SECRET}"', f'"{SECRET}" x')),
        faults_of(load, TOML.replace('"http://napi', f"http://admin:{SECRET}@napi"), "site.toml"),
    ):
        assert SECRET not in str(faults)


@pytest.mark.parametrize("value", [5, -1, True, [[]], {"a": 1}, "", "\0", "\ud800", 1e999])
def test_any_key_with_a_value_of_the_wrong_kind_loads_or_is_a_fault(load, value):
    changes = [{key: value} for key in [*CONFIG, "booter", "agent", "resolvers"]]
    changes += [{key: {each: value}} for key in ("napi", "cache", "poolCache") for each in CONFIG[key]]
    refused = 0
    for change in changes:
        try:
            site_warnings(load(**change))
        except ConfigError:
            refused += 1
    assert refused > 8


def test_booters_own_keys_go_in_a_section_of_their_own(load):
    site = load(booter={"leases": {"on_move": "readdress"}, "racks": {"7": {"relays": "10.255.0.7"}}})
    assert (site.leases.on_move, site.declared_racks[0].id) == ("readdress", "7")
    (typo,) = faults_of(load, booter={"leases": {"on_mvoe": "readdress"}})
    (twice,) = faults_of(load, booter={"server": {"address": "10.64.0.8"}})
    assert typo.startswith("booter.leases.on_mvoe") and "given twice" in twice


@pytest.mark.parametrize(
    "text, cause",
    [
        (TOML + '[platforms.debian]\nkernel = "vmlinuz"', "comes from CNAPI"),
        (TOML.replace("[napi]", "[defaults.admin]"), "needs [napi]"),
        (TOML.replace("[napi]", 'tftp = false\nstate_dir = "/tftpboot/state"\n[napi]'), "passwords"),
    ],
    ids=["platform", "no-napi", "state-under-root"],
)
def test_sites_that_cannot_work(load, text, cause):
    assert any(cause in fault for fault in faults_of(load, text, "site.toml"))


def test_check_shows_what_was_understood(dc):
    result = dc.run("check", overlay={"defaultUnderlayMTU": 9000}, chainloadgrub=True, colour="red")
    rows = dict(line.split(maxsplit=1) for line in result.stdout.splitlines())
    assert result.returncode == 0 and "pxegrub is missing" in result.stderr
    assert (rows["leaseTime"], rows["chainloadGrub"], rows["disableHash"]) == ("7200", "true", "false")
    assert rows["colour"] == rows["overlay.defaultUnderlayMTU"] == "ignored"
    assert rows["booter.server.state_dir"] == json.dumps(str(dc.state))
    assert dc.calls == []


def test_check_json():
    report = json.loads(run_booter("-c", EXAMPLE, "check", "--no-files", "--json").stdout)
    assert (report["faults"], report["ignored"], report["settings"]["serverIp"]) == ([], [], "10.64.0.9")
