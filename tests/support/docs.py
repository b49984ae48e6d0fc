"""The manual's pages and their code."""

import re

from tests.support.paths import ROOT

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each block's language and text."""
    return FENCE.findall(page.read_text(encoding="utf-8"))
