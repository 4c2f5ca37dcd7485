"""The tools that a caller is offered, and their arguments."""

from functools import cache
from typing import Annotated, Any

import msgspec
from mcp.types import Tool, ToolAnnotations
from msgspec import Meta, Struct

from bindings.mcp.settings import CANCEL_TASK, GET_TASK
from gateway.protocol.model import AgentCard

_MAX_DESCRIPTION = 2000  # characters: every tool's description goes into every prompt of the client's model


class SendArguments(Struct, forbid_unknown_fields=True):
    message: Annotated[str, Meta(description="What to say to the agent.")]
    context_id: Annotated[str, Meta(description="To continue a conversation: an earlier result's context_id.")] = ""
    task_id: Annotated[str, Meta(description="Only to answer a task that asked for input: its task_id.")] = ""


class TaskArguments(Struct, forbid_unknown_fields=True):
    agent: Annotated[str, Meta(min_length=1, description="The name of the tool that started the task.")]
    task_id: Annotated[str, Meta(description="The task_id in that tool's result.")]


@cache
def _schema(arguments: type[Struct]) -> dict[str, Any]:
    schema: dict[str, Any] = msgspec.json.schema_components([arguments])[1][arguments.__name__]
    del schema["title"]
    return schema


TASK_TOOLS = [
    Tool(
        name=GET_TASK,
        title="Get a task",
        description="Get a task's state and results. If it is still at work, this waits a while for it to finish.",
        input_schema=_schema(TaskArguments),
        annotations=ToolAnnotations(read_only_hint=True),
    ),
    Tool(
        name=CANCEL_TASK,
        title="Cancel a task",
        description="Ask an agent to stop a task that has not finished.",
        input_schema=_schema(TaskArguments),
        annotations=ToolAnnotations(idempotent_hint=True),
    ),
]


def agent_tool(name: str, card: AgentCard | None) -> Tool:
    """An agent that has not been reached yet has no card, and still gets its tool: clients rarely list again."""
    lines = [(card and card.description) or f"Send a message to the agent {name}."]
    for skill in card.skills if card else ():
        if skill.description != lines[0] or skill.examples:
            examples = f" For example: {'; '.join(skill.examples)}" if skill.examples else ""
            lines.append(f"- {skill.name}: {skill.description}{examples}")
    description = "\n".join(lines)[:_MAX_DESCRIPTION]
    return Tool(
        name=name, title=card.name if card else name, description=description, input_schema=_schema(SendArguments)
    )
