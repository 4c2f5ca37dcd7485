"""The MCP server: each tool call is an A2A operation, made through the same handler as any other."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from msgspec.structs import replace

from bindings.errors import clipped, presentable
from bindings.limits import WireLimits
from bindings.mcp import results
from bindings.mcp.endpoint import REQUEST_CONTEXT, Apps, RequestContext
from bindings.mcp.settings import CANCEL_TASK, GET_TASK
from bindings.mcp.tools import TASK_TOOLS, SendArguments, TaskArguments, agent_tool
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.events import Event, EventStream
from gateway.protocol.fold import Fold
from gateway.protocol.ids import derive, mint
from gateway.protocol.lifecycle import SETTLED
from gateway.protocol.model import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskState,
)
from gateway.protocol.operations import Operation

Context = ServerRequestContext[Any, Any]

_INSTRUCTIONS = (
    "Each tool named in lower case is an agent. A result ends with the state and the ids of its task. "
    f"A task that takes long goes on by itself: call {GET_TASK} for its result rather than sending the message again."
)


@asynccontextmanager
async def running(limits: WireLimits) -> AsyncIterator[Apps]:
    server: Server[Any] = Server(
        "a2a-gateway",
        version=version("a2a-gateway"),
        instructions=_INSTRUCTIONS,
        on_list_tools=_list_tools,
        on_call_tool=_call_tool,
        # No argument travels in a header. Without this, every call would list all the tools to find that out.
        get_tool_input_schema=lambda name: None,
    )
    server.middleware.clear()  # its only one traces requests, as the handler does already
    manager = partial(
        StreamableHTTPSessionManager, server, stateless=True, max_request_body_size=limits.max_request_bytes
    )
    plain, streaming = manager(json_response=True, json_cancel_on_disconnect=True), manager()
    async with plain.run(), streaming.run():
        yield Apps(plain.handle_request, streaming.handle_request)


def _request_context(context: Context) -> RequestContext:
    assert context.request is not None
    request_context: RequestContext = context.request.scope[REQUEST_CONTEXT]
    return request_context


async def _list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
    handler, _call, caller, _wait = _request_context(context)
    tools = [agent_tool(name, handler.card_for(caller, name)) for name in handler.usable(caller)]
    return types.ListToolsResult(tools=tools + TASK_TOOLS)


async def _call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
    # Models often write null for an argument that they mean to leave out.
    arguments = {key: value for key, value in (params.arguments or {}).items() if value is not None}
    try:
        if params.name in (GET_TASK, CANCEL_TASK):
            named = msgspec.convert(arguments, TaskArguments)
            tool = _ToolCall(context, named.agent)
            return await (tool.get if params.name == GET_TASK else tool.cancel)(named.task_id)
        if not params.name:  # which the handler would take to mean the default agent
            raise A2AError(Reason.TENANT_NOT_FOUND, "The tool has no name")
        return await _ToolCall(context, params.name).send(msgspec.convert(arguments, SendArguments))
    except msgspec.ValidationError as error:
        return results.of_error(A2AError(Reason.INVALID_PARAMS, f"The arguments are not valid: {error}"))
    except Exception as failure:
        refusal = presentable(failure)
        if refusal.reason is Reason.TENANT_NOT_FOUND and params.name not in (GET_TASK, CANCEL_TASK):
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {clipped(params.name, 64)}") from None
        return results.of_error(refusal)


class _ToolCall:
    def __init__(self, context: Context, agent: str) -> None:
        self._context, self._agent = context, agent
        self._handler, call, self._caller, wait = _request_context(context)
        # Last-Event-ID would be about MCP's own stream, not a task's.
        headers = {name: value for name, value in call.headers.items() if name != "last-event-id"}
        self._call = replace(call, tenant=agent, headers=headers, patience=wait)
        self._deadline = asyncio.get_running_loop().time() + wait
        self._reports = 0

    async def send(self, arguments: SendArguments) -> types.CallToolResult:
        key = self._call.headers.get("idempotency-key")
        message = Message(
            message_id=derive(self._agent, self._caller.id, key) if key else mint(),  # a retry must be the same message
            context_id=arguments.context_id,
            task_id=arguments.task_id,
            role=Role.USER,
            parts=[Part(text=arguments.message)],
        )
        reply = await self._follow(Operation.SEND_STREAMING_MESSAGE, SendMessageRequest(message=message))
        return self._result(reply)

    async def get(self, task_id: str) -> types.CallToolResult:
        task = await self._read(task_id)
        if task.status.state in SETTLED:
            return self._result(task)
        try:
            return self._result(await self._follow(Operation.SUBSCRIBE_TO_TASK, SubscribeToTaskRequest(id=task_id)))
        except A2AError as error:
            if error.reason is Reason.UNSUPPORTED_OPERATION:  # it has just ended
                return self._result(await self._read(task_id))
            if error.reason in (Reason.RATE_LIMITED, Reason.UNAVAILABLE):  # no waiting, then
                return self._result(task)
            raise

    async def cancel(self, task_id: str) -> types.CallToolResult:
        task = await self._handler.call(self._call, Operation.CANCEL_TASK, lambda: CancelTaskRequest(id=task_id))
        return results.of_task(self._agent, task, self._context.protocol_version, wanted=TaskState.CANCELED)

    async def _read(self, task_id: str) -> Task:
        task: Task = await self._handler.call(self._call, Operation.GET_TASK, lambda: GetTaskRequest(id=task_id))
        return task

    def _result(self, reply: Task | Message) -> types.CallToolResult:
        if isinstance(reply, Message):
            return results.of_message(self._agent, reply, self._context.protocol_version)
        return results.of_task(self._agent, reply, self._context.protocol_version)

    async def _follow(self, operation: Operation, request: Any) -> Task | Message:
        """The task once it has settled, or as it stands at the deadline; or the agent's direct reply."""
        with closing(await self._handler.stream(self._call, operation, lambda: request)) as stream:
            events = await stream.read()
            opening = events[0].response
            if opening.message:
                return opening.message
            assert opening.task is not None
            fold = Fold(opening.task, events[0].seq)
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(self._deadline):
                        await self._fold_into(fold, events, stream)
            except A2AError as error:
                if error.reason is not Reason.UNAVAILABLE:  # a replica is stopping, and the id is good on any other
                    raise
        task = fold.copy()
        if task.status.state is TaskState.COMPLETED and not (task.artifacts or task.status.message):
            with suppress(A2AError):  # its answer can only be in the history, of which a stream shows just a part
                return await self._read(task.id)
        return task

    async def _fold_into(self, fold: Fold, events: list[Event], stream: EventStream) -> None:
        while events:
            for event in events:
                fold.apply(event)
            if self._context.meta and self._context.meta.get("progress_token") is not None:
                for report in _progress_in(events):
                    self._reports += 1
                    await self._context.session.report_progress(self._reports, message=clipped(report))
            events = [] if fold.task.status.state in SETTLED else await stream.read()


def _progress_in(events: list[Event]) -> list[str]:
    """A report for each status, and one for all the chunks that arrived together."""
    reports, chunks = [], []
    for event in events:
        response = event.response
        if task := response.task:
            reports.append(f"Task {task.id} is {results.state_name(task.status.state)}")
        elif chunk := response.artifact_update:
            chunks += chunk.artifact.parts
        elif (update := response.status_update) and update.status.state not in SETTLED:
            said = _text(update.status.message.parts) if update.status.message else ""
            reports.append(said or results.state_name(update.status.state))
    return [*reports, text] if (text := _text(chunks)) else reports


def _text(parts: list[Part]) -> str:
    return "".join(part.text or "" for part in parts)
