"""What the operator says about the MCP server."""

from typing import Annotated

from msgspec import Meta, Struct

# An agent's name has no capitals, so no agent's tool can clash with these.
GET_TASK, CANCEL_TASK = "GetTask", "CancelTask"


class McpSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The MCP server at /-/mcp."""

    wait: Annotated[float, Meta(gt=0)] = 25  # seconds that a tool call waits for its task, before it returns the id
