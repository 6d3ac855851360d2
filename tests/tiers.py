"""Gives each test the marker of its tier, and says which tiers a run left out."""

from collections import Counter
from pathlib import Path

import pytest

from tests.support import needs

# A test belongs to the first tier that fits, by a marker of that name or by one of these fixtures.
FIXTURES = {"packaging": None, "lab": "lab_tools", "browser": "chromium", "postgres": "postgres"}
NEEDS = {
    "postgres": "Debian's postgresql",
    "browser": "Debian's chromium and chromium-driver",
    "packaging": "a package index",
    "lab": "root and the Debian packages in .ci/run",
}
LAB = Path(__file__).parent / "system/lab"

_left_out = Counter()


def tier_of(item):
    marked = {each.name for each in item.iter_markers()}
    if item.path.is_relative_to(LAB):
        marked.add("lab")
    if hasattr(item, "callspec") and item.callspec.params.get("database") == "postgres":
        marked.add("postgres")
    fitting = (tier for tier, fixture in FIXTURES.items() if tier in marked or fixture in item.fixturenames)
    return next(fitting, "quick")


@pytest.hookimpl(tryfirst=True)  # -m selects after this.
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(tier_of(item))
    # A long test that started last would leave the other workers idle.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    needs.running_tier = tier_of(item)


def pytest_deselected(items):
    _left_out.update(map(tier_of, items))


def pytest_sessionfinish(session):
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["left_out"] = dict(_left_out)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist only the workers collect, and each of them collects everything."""
    for tier, count in getattr(node, "workeroutput", {}).get("left_out", {}).items():
        _left_out[tier] = count


@pytest.hookimpl(wrapper=True, tryfirst=True)  # This comes last, after the list of skips.
def pytest_terminal_summary(terminalreporter, config):
    result = yield
    tiers = [tier for tier in NEEDS if _left_out[tier]]
    if tiers and config.option.markexpr == "quick":
        terminalreporter.section("left out of the quick tier")
        for tier in tiers:
            terminalreporter.line(
                f"make test-{tier:<9} runs {_left_out[tier]:>4} more. It needs {NEEDS[tier]}."
            )
        terminalreporter.line("make test-all runs every tier.")
    return result
