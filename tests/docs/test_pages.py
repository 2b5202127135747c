"""The documentation's links resolve, its navigation is complete, and its references match the code."""

import re
import subprocess
import sys
import tomllib

import pytest
from docs.pages import PAGES, ROOT, get_page_name, parse_anchors, parse_links


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_and_anchors_resolve(page):
    for target, anchor in parse_links(page):
        assert target.exists()
        assert not anchor or anchor in parse_anchors(target), (
            f"{get_page_name(target)} has no heading #{anchor}"
        )


def test_another_page_links_to_each_page():
    linked_pages = {target for page in PAGES for target, _ in parse_links(page) if target != page}
    assert set(PAGES[1:]) <= linked_pages


def test_the_navigation_lists_each_page():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    listed_pages = {ROOT / "docs" / path for path in re.findall(r"[\w/-]+\.md", str(navigation))}
    assert listed_pages == set((ROOT / "docs").rglob("*.md"))


def test_the_references_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/generate_reference.py", tmp_path], check=True)
    for name in ("python.md", "command-line.md", "http.md"):
        assert (ROOT / "docs/reference" / name).read_bytes() == (tmp_path / name).read_bytes(), (
            "Run `make docs`."
        )
