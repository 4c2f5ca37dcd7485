"""Which of an agent's extensions work through the gateway.

One that adds methods does not. The gateway cannot know which ids such a method takes or whose tasks it shows, so it
passes none on. A card has no field that says so, which leaves what the extension's entry says of itself.
"""

import re
from typing import Any

import msgspec

from gateway.protocol.model import AgentExtension

_SAYS_SO = re.compile(r"rpc[ -]methods?\b", re.IGNORECASE)
_LISTS_METHODS = re.compile(r"((json)?[_-]?rpc[_-]?)?methods", re.IGNORECASE)
# As tasks/search, sessions.list or SearchTasks, and unlike a method of payment or of HTTP.
_METHOD_NAME = re.compile(r"'(\w+([./]\w+)+|[A-Z][a-z]+[A-Z][a-z]\w*)'")


def adds_methods(extension: AgentExtension) -> bool:
    return bool(_SAYS_SO.search(extension.description)) or _lists_methods(
        msgspec.json.decode(extension.params or b"{}")
    )


def _lists_methods(params: Any) -> bool:
    return isinstance(params, dict) and any(
        _METHOD_NAME.search(repr(value)) if _LISTS_METHODS.fullmatch(name) else _lists_methods(value)
        for name, value in params.items()
    )
