"""The config on docs/platforms.md, with a mock in place of each host."""

import re

import yaml

from tests.harness import ROOT
from tests.manual.pages import blocks

_VARIABLES = {"SERVICENOW_SECRET": "now-secret", "COPILOT_KEY": "copilot-key", "JOULE_KEY": "joule-key"}


def recipes(section: str, mock: str) -> dict:
    entries = {}
    for block in blocks(ROOT / "docs/platforms.md"):
        text = re.sub(r'(url: "?)https://[\w.-]+', rf"\1{mock}", block.text)
        entries |= yaml.safe_load(re.sub(r"\$\{(\w+)\}", lambda found: _VARIABLES[found[1]], text)).get(section, {})
    return entries
