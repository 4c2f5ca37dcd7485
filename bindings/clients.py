"""The clients that read or write the protocol their own way, told apart by their `User-Agent`."""

import re
from functools import lru_cache
from typing import TypeVar, cast

from bindings.cards import RequirementsShape
from bindings.dialect import Dialect
from bindings.dialects import dialects
from gateway.ports.calls import Call

D = TypeVar("D", bound=Dialect)

# The SDKs name no agent of their own, so these are their runtimes'.
_GO = "Go-http-client/"
_JAVASCRIPT = re.compile(r"^(?:node\b|undici\b|Node\.js/|Bun/|Deno/)|\bgrpc-node-js/")


def requirements_for(user_agent: str) -> RequirementsShape:
    """The Go SDK reads the standard shape only since 2.6, and arrays in every release."""
    return "arrays" if user_agent.startswith(_GO) else "proto"


def dialect_for(call: Call, usual: D, max_depth: int) -> D:
    """`usual`, or its twin for this client. In 0.3 the JavaScript SDK sends and expects a file, not its base64."""
    if not (habits := _habits(call.headers.get("user-agent", "")[:200])):
        return usual
    spoken = dialects(max_depth, *habits)
    by_version = spoken.jsonrpc if call.binding == "JSONRPC" else spoken.grpc if call.binding == "GRPC" else spoken.rest
    return cast("D", by_version[usual.version])


@lru_cache(256)
def _habits(user_agent: str) -> tuple[bool, RequirementsShape] | None:
    habits = bool(_JAVASCRIPT.search(user_agent)), requirements_for(user_agent)
    return None if habits == (False, "proto") else habits
