"""Calling a gateway through the transports with which it calls agents."""

import argparse
from collections.abc import AsyncGenerator, Mapping
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import quote

import grpc
import msgspec
from msgspec.structs import replace
from yarl import URL

from bindings.cards import decode_card
from bindings.dialects import dialects
from bindings.grpc.client import GrpcTransport, open_channel
from bindings.grpc.roots import system_roots
from bindings.http.client import HttpClient
from bindings.jsonrpc.client import JsonRpcTransport
from bindings.limits import WireLimits
from bindings.parameters import CURRENT
from bindings.refusals import reason_of_status, refusal
from bindings.rest.client import RestTransport
from bindings.transport import Transport
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.model import GetTaskRequest, StreamResponse, Task
from gateway.protocol.operations import Operation
from service.errors import StartError
from service.pages.catalog_entries import Catalog
from service.security import tls
from service.security.settings import AgentTls

_LIMITS = WireLimits(max_reply_bytes=1 << 30)  # a whole task, which may be many of an agent's largest replies


def as_stated(error: A2AError) -> A2AError:
    """A transport rewords some refusals for the gateway's callers. Here they are about this caller, and stand."""
    return error.__cause__ if isinstance(error.__cause__, A2AError) else error


class Connection:
    def __init__(self, options: argparse.Namespace, cleanup: AsyncExitStack) -> None:
        self._options, self._cleanup = options, cleanup
        self._headers = ({"authorization": f"Bearer {options.key}"} if options.key else {}) | dict(options.header)
        self._tls = AgentTls(ca=options.ca, certificate=options.cert, key=options.cert_key or options.cert)
        self._secure = URL(options.url).scheme == "https"
        try:
            self._http = HttpClient(tls.client_context(self._tls) if self._secure else None, reads_refusals=True)
        except (OSError, ValueError) as error:
            raise StartError(f"Cannot use the files of --ca, --cert and --cert-key: {error}") from None
        cleanup.push_async_callback(self._http.close)
        self._grpc: GrpcTransport | None = None

    async def catalog(self, **search: str) -> Catalog:
        try:
            return msgspec.json.decode(await self._fetch(self._at("-/agents").with_query(search)), type=Catalog)
        except msgspec.DecodeError:
            raise StartError(f"The server at {self._options.url} is not an a2a-gateway. Check --url.") from None

    async def call(self, agent: str, operation: Operation, request: Any) -> Any:
        transport, request = await self._addressed(agent, request)
        return (await transport.exchange(operation, request, self._headers)).value

    async def task(self, agent: str, task_id: str) -> Task:
        task: Task = await self.call(agent, Operation.GET_TASK, GetTaskRequest(id=task_id))
        return task

    async def stream(
        self, agent: str, operation: Operation, request: Any, headers: Mapping[str, str] | None = None
    ) -> AsyncGenerator[list[StreamResponse], None]:
        transport, request = await self._addressed(agent, request)
        answer = await transport.exchange(operation, request, {**self._headers, **(headers or {})})
        try:
            batch = answer.value
            while batch:
                yield batch
                batch = await answer.rest.read() if answer.rest else None
        finally:
            if answer.rest:
                answer.rest.close()

    async def _addressed(self, agent: str, request: Any) -> tuple[Transport, Any]:
        spoken, url = dialects(), self._at(quote(agent, safe=""))
        if self._options.binding == "jsonrpc":
            return JsonRpcTransport(self._http, url, spoken.jsonrpc[CURRENT], CURRENT, _LIMITS), request
        if self._options.binding == "rest":
            return RestTransport(self._http, url, spoken.rest[CURRENT], CURRENT, _LIMITS), request
        if self._grpc is None:
            self._options.grpc = self._options.grpc or await self._grpc_address(url)
            channel = open_channel(self._options.grpc, self._credentials(), _LIMITS)
            self._cleanup.push_async_callback(channel.close, None)
            self._grpc = GrpcTransport(channel, spoken.grpc[CURRENT], CURRENT, _LIMITS)
        return self._grpc, replace(request, tenant=agent)

    async def _grpc_address(self, agent_url: URL) -> str:
        card = decode_card(await self._fetch(agent_url / ".well-known/agent-card.json"))
        for interface in card.supported_interfaces:
            if interface.protocol_binding == "GRPC":
                return interface.url
        raise A2AError(Reason.UNSUPPORTED_OPERATION, "The agent's card lists no gRPC address. Pass --grpc.")

    def _credentials(self) -> grpc.ChannelCredentials | None:
        ca, *identity = map(tls.pem, (self._tls.ca, self._tls.key, self._tls.certificate))
        return grpc.ssl_channel_credentials(ca or system_roots(), *identity) if self._secure else None

    def _at(self, path: str) -> URL:
        return URL(f"{URL(self._options.url).with_query(None)}".rstrip("/") + f"/{path}", encoded=True)

    async def _fetch(self, url: URL) -> bytes:
        response = await self._http.request("GET", url, self._headers, None)
        body = await response.read_all(_LIMITS.max_reply_bytes)
        if response.status == 200:
            return body
        try:
            error = msgspec.json.decode(body, type=dict[str, Any]).get("error")
        except msgspec.DecodeError:
            error = None
        raise refusal(error, reason_of_status(response.status), f"{url} answered HTTP {response.status}")
