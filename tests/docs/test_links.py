import re

import pytest

from tests.support.docs import PAGES
from tests.support.programs import ROOT


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_source_files_exist(page):
    paths = re.findall(r"`(\w+(?:/\w+)+\.py)`", page.read_text())
    assert [
        path for path in paths if not any((root / path).exists() for root in (ROOT, ROOT / "processor/driftprint"))
    ] == []


def test_the_readme_links_to_every_page():
    linked_pages = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked_pages == {page.name for page in (ROOT / "docs").glob("*.md")}
