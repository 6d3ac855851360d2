"""What `booter check` says about [[rules]]."""

import pytest

from booter.config.rules import MAX_RULES
from booter.config.site_file import load_site
from booter.config.table import ConfigError
from booter.config.warnings import site_warnings
from tests.support.sites import two_racks, write_site


@pytest.fixture
def load(tmp_path):
    def load(*rules, extra=""):
        text = "".join("\n[[rules]]\n" + rule.replace("; ", "\n") for rule in rules)
        return load_site(write_site(tmp_path, two_racks(text, extra)))

    return load


@pytest.mark.parametrize(
    "rule, fault",
    [
        ("rack = 100", "rules[0]: nothing to match"),
        ("circuit_id = 'x'", "rules[0].rack: missing"),
        ("circuit_id = '(?P<Rack>x)'", "rules[0].rack: missing"),
        ("circuit_id = 'x'; rack = 'a b'", "a rack id is"),
        ("circuit_id = 'r(\\d'; rack = 100", "missing )"),
        ("circuit_id = '(?!x).*'; rack = 100", "no look-around"),
        ("circuit_id = '(a)\\1'; rack = 100", "back-references"),
        ("circuit_id = '.{900}'; rack = 100", "past the limit of 1000"),
        ("circuit_id = '((a{999}){999}){999}'; rack = 100", "not a regular expression"),
        ("circuit_id = ''; rack = 100", "one line of printable text"),
        ("circuit_id = 'x'; remoteid = 'y'; rack = 100", "did you mean remote_id?"),
    ],
)
def test_faults(load, rule, fault):
    with pytest.raises(ConfigError) as raised:
        load(rule)
    (only,) = raised.value.faults
    assert fault in only


def test_rules_are_limited_in_number_and_in_total_size(load):
    most = [f"remote_id_hex = '0006{number:012x}'; rack = 100" for number in range(MAX_RULES)]
    assert site_warnings(load(*most), files=False) == []
    for rules in ([*most, most[0]], ["circuit_id = '.{400}'; rack = 100"] * 100):
        with pytest.raises(ConfigError, match="past the limit of 2000 rules"):
            load(*rules)


def test_one_switch_in_two_spellings_cannot_be_in_two_racks(load):
    with pytest.raises(ConfigError, match=r"also in racks\.100"):
        load(extra='[racks.100]\nswitches = "02:c0:ff:ee:00:64"\n[racks.222]\nswitches = "02C0.FFEE.0064"')


@pytest.mark.parametrize(
    "rules, why",
    [
        (["circuit_id = 'x'; rack = 7"], "there is no rack 7"),
        (
            ["circuit_id = '(?P<rack>r(\\d+))-.*'"],
            "its group (?P<rack>r(\\d+)) fits no rack's id, such as 100",
        ),
        (["circuit_id_hex = '00:04:.*'; rack = 100"], "never ':'"),
        (["remote_id_hex = '0x0006.*'; rack = 100"], "never 'x'"),
        (["remote_id_hex = 'hex:0006'; rack = 100"], "never 'h'"),
        (["remote_id_hex = '02c0\\.ffee\\.0064'; rack = 100"], "never '.'"),
        (["circuit_id_hex = '00046'; rack = 100"], "odd number"),
        (["circuit_id = '\\x01\\x03r12'; rack = 100"], "use circuit_id_hex"),
        (["circuit_id = 'r12\u2013.*'; rack = 100"], "printable ASCII"),
        (["circuit_id = 'a.*'; rack = 100", "circuit_id = 'a.*'; rack = 222"], "rules[0] comes first"),
        (["circuit_id = '.+'; rack = 100", "circuit_id = 'b.*'; rack = 222"], "rules[0] comes first"),
        (["circuit_id = 'r(?P<rack>\\d+)'", "circuit_id = 'r100'; rack = 222"], "rules[0] comes first"),
        (
            ["circuit_id = 'a.*'; rack = 100", "circuit_id = 'a.*'; remote_id = 'b.'; rack = 222"],
            "rules[0] comes first",
        ),
    ],
)
def test_rules_that_can_never_match(load, rules, why):
    (only,) = site_warnings(load(*rules), files=False)
    assert f"rules[{len(rules) - 1}]: it can never match" in only and why in only


@pytest.mark.parametrize(
    "rules",
    [
        ["circuit_id_hex = '(?i)0004(?P<rack>\\d{3})[0-9a-f]{2,}.*?'"],
        ["circuit_id_hex = '00:?04(?:zz)?[[:xdigit:]]+\\z'; rack = 100"],
        ["circuit_id_hex = '0004|none'; rack = 100"],
        ["circuit_id = 'r12\\x00?[^\\x00]\\x41\\\\n'; rack = 100"],
        ["circuit_id = '(?P<rack>admin_rack_\\d+)'"],
        ["circuit_id = 'r(?P<rack>\\d+)'", "circuit_id = 'r7'; rack = 222"],
        ["circuit_id = '(?P<rack>.*)'", "circuit_id = '.*'; rack = 222"],
        ["circuit_id = 'a'; remote_id = 'b'; rack = 100", "circuit_id = 'a'; rack = 222"],
        ["circuit_id = '.*'; rack = 100", "circuit_id_hex = '0004.*'; rack = 222"],
        ["circuit_id = 100; rack = 100"],
    ],
)
def test_rules_that_can(load, rules):
    assert site_warnings(load(*rules), files=False) == []
