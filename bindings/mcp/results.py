"""Tasks, messages and errors as tool results."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any
from urllib.parse import quote

import msgspec
from mcp import types

from bindings.codec.replies import latest_replies
from bindings.errors import clipped, details, retry_seconds
from bindings.mcp.settings import CANCEL_TASK, GET_TASK
from gateway.protocol.errors import A2AError
from gateway.protocol.lifecycle import TERMINAL
from gateway.protocol.model import Message, Part, Task, TaskState

_LINKS_SINCE = "2025-06-18"  # MCP versions are dates
_UNFINISHED = f"Call {GET_TASK} to wait for the result, or {CANCEL_TASK} to stop it."
_ADVICE = {
    TaskState.SUBMITTED: _UNFINISHED,
    TaskState.WORKING: _UNFINISHED,
    TaskState.INPUT_REQUIRED: "To answer, call the agent's tool again with this task_id.",
    TaskState.AUTH_REQUIRED: f"Once the user has authorized it, call {GET_TASK}.",
    TaskState.COMPLETED: "To continue the conversation, call the agent's tool with this context_id and no task_id.",
}


def state_name(state: TaskState) -> str:
    return state.name.lower().replace("_", "-")


def of_task(agent: str, task: Task, version: str, wanted: TaskState = TaskState.COMPLETED) -> types.CallToolResult:
    """It is an error if the task has ended in any state but the `wanted` one."""
    state = task.status.state
    parts = [part for artifact in task.artifacts for part in _joined(artifact.parts)]
    if task.status.message:
        parts += task.status.message.parts
    elif not parts:  # some agents answer only in the history
        parts = [part for said in latest_replies(task) for part in said.parts]
    facts = {"agent": agent, "state": state_name(state), "task_id": task.id, "context_id": task.context_id}
    return _result(parts, facts, _ADVICE.get(state, ""), version, state in TERMINAL and state is not wanted)


def of_message(agent: str, message: Message, version: str) -> types.CallToolResult:
    """A direct reply. It has a task only if it answers a later turn of one."""
    facts = {"agent": agent, "task_id": message.task_id, "context_id": message.context_id}
    advice = "" if message.task_id else _ADVICE[TaskState.COMPLETED]
    return _result(message.parts, {key: value for key, value in facts.items() if value}, advice, version, False)


def of_error(error: A2AError) -> types.CallToolResult:
    text = clipped(error.message)
    facts: dict[str, Any] = {"error": error.reason.value, "text": text}
    if seconds := retry_seconds(error):
        facts["retry_after"] = seconds
        text += f" (try again in {seconds} s)"
    if error.data is not None or error.details or error.metadata:
        facts["details"] = details(error)
        text += "\n" + msgspec.json.encode(facts["details"]).decode()
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=facts, is_error=True)


def _result(parts: list[Part], facts: dict[str, str], advice: str, version: str, failed: bool) -> types.CallToolResult:
    # Some clients show their model only the content, and others only the structured content, so each has it all.
    place = f"a2a://{facts['agent']}/{facts.get('task_id') or quote(facts['context_id'], safe='')}"
    content = [_block(part, f"{place}/{number}", version) for number, part in enumerate(parts, 1)]
    summary = ", ".join(f"{key}: {value}" for key, value in facts.items())
    content.append(types.TextContent(text=f"[{summary}] {advice}".rstrip()))
    structured: dict[str, Any] = {**facts, "text": "\n".join(part.text for part in parts if part.text)}
    if data := [_value(part.data) for part in parts if part.data]:
        structured["data"] = data
    return types.CallToolResult(content=content, structured_content=structured, is_error=failed)


def _joined(parts: Iterable[Part]) -> Iterator[Part]:
    """Streamed text is stored a chunk to a part, and is one text again here."""
    for is_text, run in groupby(parts, lambda part: part.text is not None):
        if is_text:
            yield Part(text="".join(part.text or "" for part in run))
        else:
            yield from run


def _block(part: Part, uri: str, version: str) -> types.ContentBlock:
    media_type = part.media_type or None
    if part.raw is not None:
        encoded = b64encode(part.raw).decode()
        if part.media_type.startswith("image/"):
            return types.ImageContent(data=encoded, mime_type=part.media_type)
        if part.media_type.startswith("audio/"):
            return types.AudioContent(data=encoded, mime_type=part.media_type)
        uri = f"{uri}/{quote(part.filename, safe='')}".rstrip("/")
        if part.media_type.startswith("text/") and (text := part.raw.decode(errors="replace")).encode() == part.raw:
            return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, mime_type=media_type, text=text))
        return types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri, mime_type=media_type, blob=encoded))
    if part.url and version >= _LINKS_SINCE:
        return types.ResourceLink(uri=part.url, name=part.filename or part.url, mime_type=media_type)
    return types.TextContent(text=part.text or part.url or bytes(part.data).decode())


def _value(data: msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(data)
    except msgspec.ValidationError:  # a number that is out of Python's range
        return bytes(data).decode()
