"""The manual's links, and the check of the outputs that it shows."""

import re

import pytest

import toolchain
from tests.harness import manual

PAGES = sorted([*toolchain.ROOT.glob("*.md"), *toolchain.ROOT.glob("docs/**/*.md")])


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(toolchain.ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_an_output_in_the_manual_may_differ_only_in_numbers_and_line_breaks():
    shown = ["node1 verified:", "    in 12s", "...", "node2 restored"]
    assert manual.not_printed(shown, "node3 verified: in 9s\nnode2 failed\n") == ["node2 restored"]
