"""The official SDK's client, held to one form, with shorthands for what tests do most."""

import ssl
import uuid
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import grpc
import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, ClientFactory

from tests.agents.forms import GRPC_03, JSONRPC, Form

_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # httpx would otherwise load every root certificate for each client


def message(text: str = "echo", *parts: types.Part, **fields: Any) -> types.Message:
    """A user's message with a fresh id."""
    fields.setdefault("message_id", str(uuid.uuid4()))
    return types.Message(role=types.Role.ROLE_USER, parts=[types.Part(text=text), *parts], **fields)


def state(holder: types.Task | types.StreamResponse) -> str:
    """The state of a task or an event, as "input-required"; "" for an event that has none."""
    if isinstance(holder, types.StreamResponse):
        if holder.WhichOneof("payload") not in ("task", "status_update"):
            return ""
        holder = holder.task if holder.HasField("task") else holder.status_update
    return types.TaskState.Name(holder.status.state).removeprefix("TASK_STATE_").lower().replace("_", "-")


def text(*holders: types.Message | types.Artifact) -> str:
    return "".join(part.text for holder in holders for part in holder.parts)


def outline(events: Iterable[types.StreamResponse]) -> list[str]:
    """Events in brief: "task", "message", a status update's state, "=text" for an artifact, "+text" if appended."""

    def brief(event: types.StreamResponse) -> str:
        if event.HasField("artifact_update"):
            return "=+"[event.artifact_update.append] + text(event.artifact_update.artifact)
        return state(event) if event.HasField("status_update") else event.WhichOneof("payload")

    return [brief(event) for event in events]


class Client:
    """Errors are the SDK's own, such as `a2a.types.TaskNotFoundError`. For any other call use `sdk` and `context`."""

    def __init__(self, card: types.AgentCard, headers: Mapping[str, str], **config: Any) -> None:
        self.card = card
        self.headers = dict(headers)
        self.sdk = ClientFactory(ClientConfig(**config)).create(card)
        self._unary = ClientFactory(ClientConfig(streaming=False, **config)).create(card)

    @property
    def context(self) -> ClientCallContext:
        return ClientCallContext(service_parameters=dict(self.headers), timeout=60)

    async def reply(self, said: str | types.Message, **configuration: Any) -> types.StreamResponse:
        """SendMessage, whichever way it is answered. The keywords are `SendMessageConfiguration`'s."""
        [reply] = [each async for each in self._unary.send_message(_request(said, configuration), context=self.context)]
        return reply

    async def send(self, said: str | types.Message, **configuration: Any) -> types.Task:
        reply = await self.reply(said, **configuration)
        assert reply.HasField("task"), reply
        return reply.task

    async def start(self, said: str | types.Message) -> types.Task:
        return await self.send(said, return_immediately=True)

    def stream(self, said: str | types.Message, **configuration: Any) -> AsyncIterator[types.StreamResponse]:
        return self.sdk.send_message(_request(said, configuration), context=self.context)

    def subscribe(self, task_id: str) -> AsyncIterator[types.StreamResponse]:
        return self.sdk.subscribe(types.SubscribeToTaskRequest(id=task_id), context=self.context)

    async def get(self, task_id: str, **fields: Any) -> types.Task:
        return await self.sdk.get_task(types.GetTaskRequest(id=task_id, **fields), context=self.context)

    async def cancel(self, task_id: str) -> types.Task:
        return await self.sdk.cancel_task(types.CancelTaskRequest(id=task_id), context=self.context)

    async def list(self, **fields: Any) -> types.ListTasksResponse:
        return await self.sdk.list_tasks(types.ListTasksRequest(**fields), context=self.context)


def _request(said: str | types.Message, configuration: dict[str, Any]) -> types.SendMessageRequest:
    return types.SendMessageRequest(
        message=message(said) if isinstance(said, str) else said,
        configuration=types.SendMessageConfiguration(**configuration),
    )


@asynccontextmanager
async def connect(url: str, form: Form = JSONRPC, *, key: str = "", headers: Mapping[str, str] | None = None):
    """Read the card under `url` and yield a `Client` on its interface for `form`. `key` is sent as a bearer token."""
    headers = dict(headers or {}) | ({"authorization": f"Bearer {key}"} if key else {})
    async with httpx.AsyncClient(trust_env=False, verify=_TLS, timeout=60) as http:
        card = await A2ACardResolver(http, url).get_agent_card(http_kwargs={"headers": headers})
        offered = [
            interface
            for interface in card.supported_interfaces
            if (interface.protocol_binding, interface.protocol_version[:3]) == tuple(form)
        ]
        assert offered, f"the card does not offer {form}: {card.supported_interfaces}"
        del card.supported_interfaces[:]
        card.supported_interfaces.append(offered[0])
        if form == GRPC_03 and offered[0].tenant:  # 0.3's requests have no field for it
            headers.setdefault("x-a2a-tenant", offered[0].tenant)
        options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
        channel = grpc.aio.insecure_channel(offered[0].url, options) if form[0] == "GRPC" else None
        try:
            yield Client(
                card,
                headers,
                httpx_client=http,
                grpc_channel_factory=lambda _: channel,
                supported_protocol_bindings=[form[0]],
            )
        finally:
            if channel:
                await channel.close()
