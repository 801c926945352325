"""Checks that the manual's links, and the paths that it names, lead somewhere."""

import re
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]
PAGES = [*TOP.glob("*.md"), *TOP.glob("docs/**/*.md"), *TOP.glob("bindings-*/README.md")]
every_page = pytest.mark.parametrize(
    "page", sorted(PAGES), ids=lambda page: str(page.relative_to(TOP))
)

# A path in backticks that starts at the top of the repository. One with NAME in it is a pattern.
NAMED_PATH = re.compile(
    r"`((?:src|tests|scripts|docs|examples|(?:cagekit|backend|bindings)-\w+)/[\w./-]*)`"
)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_each_relative_link_has_its_target(page):
    for link in re.findall(r"\]\((?!https?:)(\S+?)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            assert anchor in anchors(target), link


@every_page
def test_each_named_path_exists(page):
    for path in NAMED_PATH.findall(page.read_text()):
        assert "NAME" in path or (TOP / path).exists(), path
