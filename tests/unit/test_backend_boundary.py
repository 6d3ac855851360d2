"""The core asks the backend, and never which backend it is. Import contracts cannot see attributes."""

import ast
from pathlib import Path

import pytest

import booter

SOURCE = Path(booter.__file__).parent
MAY_READ_TRITONS_SETTINGS = ("config/", "triton/", "napi_client/", "daemon/", "model/site.py")
BACKENDS = {"LocalLeases", "NapiLeases", "SitePlatforms"}


def nodes_of_the_source():
    for file in sorted(SOURCE.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            yield file.relative_to(SOURCE).as_posix(), node


def reads_tritons_settings(node):
    if not (isinstance(node, ast.Attribute) and node.attr in ("napi", "cnapi")):
        return False
    # netconfig's public `Services` has fields of the same names, which hold only URLs.
    return ast.unparse(node.value) != "services"


@pytest.mark.parametrize(
    "code, is_found",
    [
        ("if site.cnapi: pass", True),
        ("url = self._inventory.site.napi.url", True),
        ("print(f'{load().napi}')", True),
        ("print('set site.napi')  # or site.cnapi", False),
    ],
)
def test_the_search_finds_an_attribute_but_not_a_text(code, is_found):
    assert any(map(reads_tritons_settings, ast.walk(ast.parse(code)))) is is_found


def test_the_core_does_not_read_tritons_settings():
    found = [(file, node.lineno) for file, node in nodes_of_the_source() if reads_tritons_settings(node)]
    assert found, "the search has read no source"
    assert [place for place in found if not place[0].startswith(MAY_READ_TRITONS_SETTINGS)] == []


def test_one_module_chooses_the_backend():
    importers = {
        (file, node.name)
        for file, node in nodes_of_the_source()
        if isinstance(node, ast.alias) and node.name in BACKENDS
    }
    assert importers == {("daemon/backends.py", name) for name in BACKENDS}
