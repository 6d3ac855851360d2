"""A slip in the site file or in a request gets a plain error, which gives no secret away."""

import json
import re

import pytest

from booter.config.site_file import load_site
from booter.config.table import ConfigError
from booter.exports.export import Export, render_export
from booter.exports.relay import VENDORS
from booter.inventory.node_index import NodeIndex
from booter.model.addresses import Ip
from booter.relay82.locate import RelayEvidence
from booter.relay82.ports import identity_at
from booter.relay82.suboptions import RelayInfo
from tests.support.daemon import http, run_booter
from tests.support.needs import REPOSITORY
from tests.support.openapi import OPENAPI
from tests.support.packets import mac
from tests.support.sites import (
    loopback_rack,
    loopback_site,
    network,
    node,
    only_fault,
    site,
    two_racks,
    write_site,
)

SECRET = "hunter2hunter2"


def rule(expression, hostname="r{rack}-u{port:02}", key="circuit_id"):
    return f"[[rules]]\n{key} = '{expression}'\nhostname = \"{hostname}\"\n"


def named_site(*sections):
    return site(network("admin_rack_01", "192.168.100"), *sections)


@pytest.mark.parametrize(
    "name, remedy",
    [
        ("r01-u8", "did you mean r01-u08?"),
        ("r1-u08", "did you mean r01-u08?"),
        ("r02-u08", "add its mac or ports"),
        ("r01-uo8", "add its mac or ports"),
        ("r01-u08-old", "add its mac or ports"),
    ],
)
def test_case_8_check_names_a_node_that_no_rule_can_give(tmp_path, name, remedy):
    text = named_site(rule(r"Ethernet(?P<port>\d+)"), f'[nodes.{name}]\nplatform = "local"')

    result = run_booter("-c", write_site(tmp_path, text), "check", "--no-files")

    assert result.returncode == 2
    assert f"nodes.{name}: no rule gives this name" in result.stderr and remedy in result.stderr


@pytest.mark.parametrize(
    "expression, template, circuit_id",
    [
        (r"Ethernet(?P<port>\d+)", "r{rack}-u{port:02}", "Ethernet8"),
        (r"Ethernet(?P<port>\d+)", "R{rack:03}.U{port:02}", "Ethernet108"),
        (r"Ethernet(?P<port>[1-9])", "r{rack}-u{port:03}", "Ethernet8"),
        (r"Ethernet(?P<port>\d+/\d+)", "r{rack}-u{port:04}", "Ethernet1/7"),
        (r"Ethernet(?P<port>/\d+)", "u{port}", "Ethernet/7"),
        (r"e(?P<port>[0-9A-z]+)", "u{port}", "e1_7"),
        (r"e(?P<port>\D+)", "u{port}", "e/a/b"),
        (r"(?P<a>\d+)/(?P<b>\d+)", "n{a}{b:02}", "11/2"),
        (r"(?P<rack>\w+):(?P<port>[a-f]+|0)", "{rack}-{port}", "admin_rack_01:C"),
    ],
)
def test_case_8_every_name_that_a_rule_gives_may_be_declared(tmp_path, expression, template, circuit_id):
    (naming,) = load_site(write_site(tmp_path, named_site(rule(expression, template)))).rules.all
    name = naming.hostname_for({"circuit_id": circuit_id}, "01")

    loaded = load_site(write_site(tmp_path, named_site(rule(expression, template), f'[nodes."{name}"]')))

    assert name.lower() in NodeIndex(loaded).by_hostname


def ids_after(settings, circuit_id, remote_id):
    """What the switch tor-a sends once it has these settings, if it sent those ids before."""
    lines = "\n".join(line for line in settings.splitlines() if not line.startswith(("#", "!")))
    if fixed := re.search(r"information option circuit-id (\S+)", lines):
        circuit_id = fixed[1]
    if "circuit-id prefix host-name" in lines:
        circuit_id = f"tor-a:{circuit_id}"
    if fixed := re.search(r"relay-info-remote-id=(\S+)", lines):
        remote_id = fixed[1].replace("<SWITCH>", "tor-a")
    return RelayInfo(circuit_id.encode(), remote_id.encode())


def relay_settings(loaded, vendor, rack="100"):
    return render_export(Export("relay", vendor, rack), loaded, loaded.topology).text


def node_behind_exported_relay(directory, vendor, section, circuit_id):
    loaded = load_site(write_site(directory, two_racks(section)))
    info, relay = ids_after(relay_settings(loaded, vendor), circuit_id, "tor-a"), Ip.parse("192.168.100.1")
    rack = loaded.topology.rack_named("100")
    seat = identity_at(RelayEvidence(info, relay, relay), rack, loaded, NodeIndex(loaded))
    return seat and seat.hostname


@pytest.mark.parametrize("vendor", VENDORS)
@pytest.mark.parametrize(
    "section, circuit_id",
    [
        ('[nodes.r100-u07]\nports = [{ switch = "tor-a", circuit_id = "Ethernet7" }]', "Ethernet7"),
        ('[nodes.r100-u07]\nports = [{ rack = "100", circuit_id = "Ethernet7" }]', "Ethernet7"),
        (rule(r"Ethernet(?P<port>\d+)"), "Ethernet7"),
        (rule(r"(?:ge|xe)-0/0/(?P<port>\d+):.*"), "ge-0/0/7:storage"),
        (rule(r"ae(?P<port>\d+):.*"), "ae7:100"),
        (rule(r"(?P<port>\d+)") + "remote_id = 'tor-.*'", "7"),
    ],
)
def test_case_14_export_relay_keeps_the_ids_that_name_a_node(tmp_path, vendor, section, circuit_id):
    assert node_behind_exported_relay(tmp_path, vendor, section, circuit_id) == "r100-u07"


@pytest.mark.parametrize("switch", [r"tor-\w+", "[^:]+", "(?P<switch>.*)"])
def test_case_14_junos_sends_its_name_if_the_rule_expects_that(tmp_path, switch):
    section = rule(rf"{switch}:ge-0/0/(?P<port>\d+):.*")
    assert node_behind_exported_relay(tmp_path, "junos", section, "ge-0/0/7:100") == "r100-u07"


@pytest.mark.parametrize("vendor, naming", [("arista", "circuit-id 222"), ("mikrotik", "remote-id=222")])
def test_case_14_a_rack_whose_ports_name_nothing_is_still_named_by_its_relay(tmp_path, vendor, naming):
    db1 = '[racks.100]\nswitches = ["tor-a"]\n[nodes.db1]\nports = [{ switch = "tor-a", circuit_id = "e7" }]'
    loaded = load_site(write_site(tmp_path, two_racks(db1, rule(r"e(?P<port>\d+)") + 'rack = "100"')))
    assert naming in relay_settings(loaded, vendor, "222")


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(
    "secrets, expected",
    [
        (f'[var]\nroot_hash = "{SECRET}"', "secrets.toml: var: unknown key; did you mean vars?"),
        (f'[vars]\nroot_hash = "{SECRET}\n', "line 2"),
        (f"[vars]\nroot_hash = {SECRET}", "line 2"),
        (f"[vars]\nroot_hash = \u201c{SECRET}\u201d", "U+201C, left double quotation mark"),
        (f'root_hash = "{SECRET}"', "secrets.toml: root_hash: unknown key"),
        (f'[[vars]]\nroot_hash = "{SECRET}"', "vars: expected a table"),
        (f'[nodes]\nvars = "{SECRET}"', "nodes.vars: expected a table"),
    ],
)
def test_case_26_a_slip_in_a_file_of_secrets_shows_no_value(start_daemon, tmp_path, secrets, expected):
    (tmp_path / "secrets.toml").write_text(f'[vars]\nroot_hash = "{SECRET}"')
    daemon = start_daemon('include = ["secrets.toml"]\n' + loopback_site(loopback_rack(100)))
    (tmp_path / "secrets.toml").write_text(secrets)

    results = [daemon.run(*command) for command in (["check"], ["check", "--json"], ["reload"])]
    daemon.logged("reload-refused")
    daemon.kill()  # Its log has an error now, as it should.

    assert expected in results[0].stderr and expected in results[2].stderr
    for output in (daemon.log, *(result.stdout + result.stderr for result in results)):
        assert SECRET not in output


MISPLACED = [
    *(
        json.dumps(form.replace("S", SECRET))
        for form in ("S ;", "S\u200b", "#S", "{S}", "(S", "../S", "{n/0}S")
    ),
    *(json.dumps(url) for url in (f"http://a:{SECRET}/b@c", f"http://[{SECRET}]", f"http://{SECRET}\u2100")),
    f'["{SECRET} ;", 1]',
    f'{{ a = "{SECRET}" }}',
    f'[{{ a = "{SECRET}" }}]',
    f'"{SECRET}',
]


@pytest.mark.parametrize(
    "example", sorted((REPOSITORY / "examples").rglob("*.toml")), ids=lambda path: path.name
)
def test_case_26_no_fault_quotes_a_secret_under_whatever_key(tmp_path, example):
    lines, file, faults = example.read_text().splitlines(), tmp_path / "booter.toml", []
    keys = {match[0]: index for index, line in enumerate(lines) if (match := re.match(r"\w+ = ", line))}
    for start, index in keys.items():
        for line in (*(start + value for value in MISPLACED), f'x{start}"{SECRET}"'):
            file.write_text("\n".join([*lines[:index], line, *lines[index + 1 :]]))
            try:
                load_site(file)
            except ConfigError as error:
                faults += error.faults

    assert len(faults) > 5 * len(keys)
    assert [fault for fault in faults if SECRET in fault.lower()] == []


def test_case_26_a_broken_config_json_shows_no_value(tmp_path):
    (file := tmp_path / "config.json").write_text(
        f'{{"napi": {{"username": "a", "secret": "{SECRET}" "b": 1}}}}'
    )
    with pytest.raises(ConfigError, match="not valid JSON") as raised:
        load_site(file)
    assert SECRET not in str(raised.value)


def test_case_26_a_missing_include_shows_no_value(tmp_path):
    assert SECRET not in only_fault(tmp_path, f'include = ["{SECRET}"]\n' + two_racks())


@pytest.mark.parametrize("use", ["{{ vars[vars.root.hash] }}", "{% include vars.root.hash %}"])
def test_case_26_a_templates_fault_shows_no_value(tmp_path, use):
    (tmp_path / "answers.j2").write_text(use)
    text = two_racks('[platforms.linux.files]\nanswers = "answers.j2"', f'[vars]\nroot.hash = "{SECRET}"')

    result = run_booter("-c", write_site(tmp_path, text), "check")

    assert "answers.j2, line 1" in result.stderr and SECRET not in result.stderr


@pytest.mark.only_on("sqlite")
def test_case_28_an_unknown_query_parameter_gets_400_on_every_route(start_daemon):
    daemon = start_daemon(loopback_site(loopback_rack(100), node("cn1", mac(1))))
    token = {"Authorization": f"Bearer {daemon.token}"}

    status, error = daemon.api("GET", "/v1/nodes?racks=02")
    assert status == 400 and "'racks'; it takes rack, all" in error["message"]

    for template, operations in OPENAPI["paths"].items():
        for method in operations:
            path = re.sub(r"\{\w+\}", "cn1", template)
            response = http(daemon.api_address, method.upper(), f"{path}?racks_=02", headers=token)
            assert response.status == 400 and b"no query parameter 'racks_'" in response.body, path
    assert "reloaded" not in daemon.log


@pytest.mark.only_on("sqlite")
def test_case_28_a_parameter_that_would_be_half_read_gets_400(start_daemon):
    daemon = start_daemon(loopback_site(loopback_rack(100), loopback_rack(222)))

    for query in ("rack=100&rack=222", "all=yes"):
        assert daemon.api("GET", f"/v1/nodes?{query}")[0] == 400
    assert daemon.api("GET", "/v1/nodes?rack=100&all=true")[0] == 200
    assert daemon.api("GET", "/v1/export/relay?interface=a&interface=b")[0] == 200
