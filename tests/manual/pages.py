"""The code blocks of README.md and docs/."""

import re
from pathlib import Path
from typing import NamedTuple

from tests.harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Block(NamedTuple):
    place: str
    language: str
    text: str

    def __str__(self) -> str:
        return self.place


def blocks(page: Path) -> list[Block]:
    source = page.read_text()
    found = re.finditer(r"^```(\w*)\n(.*?)^```$", source, re.MULTILINE | re.DOTALL)
    return [Block(f"{page.name}:{source.count(chr(10), 0, each.start()) + 1}", *each.groups()) for each in found]


def every(language: str) -> list[Block]:
    return [block for page in PAGES for block in blocks(page) if block.language == language]
