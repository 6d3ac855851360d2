"""What the source must avoid to run on Debian 12's Python 3.11.2, whichever Python runs the tests."""

import ast

from tests.support.needs import REPOSITORY


def test_source_has_no_except_star():
    """Before 3.11.4, what such a clause raises is wrapped in a group, which no caller catches."""
    files = list((REPOSITORY / "booter").rglob("*.py"))
    found = [
        f"{file}:{node.lineno}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.TryStar)
    ]
    assert files and not found
