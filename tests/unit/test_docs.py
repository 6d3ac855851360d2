"""Every link in the Markdown files, and every mention of a page in other files, leads somewhere."""

import re

import pytest

from tests.support.needs import REPOSITORY

FOLDERS = ["bench", "booter", "docs", "examples", "systemd", "tests"]


def files(*patterns):
    found = [path for pattern in patterns for path in REPOSITORY.glob(pattern)]
    found += [
        path for folder in FOLDERS for pattern in patterns for path in (REPOSITORY / folder).rglob(pattern)
    ]
    return sorted(found)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """The anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    without_code = re.sub(r"`[^`]*`", "", prose(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", without_code) if "://" not in link]


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", files("*.md"), ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_each_relative_link_and_anchor_resolves(page):
    assert [link for link in links(page) if not resolves(link, page)] == []


def test_the_readme_links_to_each_page_of_the_manual():
    pages = {f"docs/{page.name}" for page in (REPOSITORY / "docs").glob("*.md")}
    assert pages - set(links(REPOSITORY / "README.md")) == set()


def test_each_page_that_another_file_names_exists():
    missing = [
        f"{path.relative_to(REPOSITORY)}: {page}"
        for path in files("*.py", "*.js", "*.service", "*.toml", "*.yaml", "*.yml")
        for page in re.findall(r"docs/[\w-]+\.md", path.read_text())
        if not (REPOSITORY / page).exists()
    ]
    assert missing == []


def test_each_source_file_that_the_architecture_names_exists():
    named = set(re.findall(r"`([\w/]+\.py)`", (REPOSITORY / "docs/architecture.md").read_text()))
    assert "dhcp/plan.py" in named
    homes = (REPOSITORY, REPOSITORY / "booter")
    assert [name for name in named if not any((home / name).exists() for home in homes)] == []
