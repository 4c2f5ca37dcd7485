"""Any operation in any form, with the status and headers that an SDK would hide."""

import json
import ssl
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import aiohttp
import grpc

from bindings.dialects import dialects
from bindings.grpc.status import decode_details
from gateway.protocol import model
from gateway.protocol.operations import Operation
from tests.agents.forms import JSONRPC, Form
from tests.harness import Gateway

Headers = Mapping[str, str]

AT_ONCE = model.SendMessageConfiguration(return_immediately=True)


def bearer(secret: str) -> Headers:
    return {"authorization": f"Bearer {secret}"}


def saying(text: str, configuration: Any = None, **fields: Any) -> model.SendMessageRequest:
    message = model.Message(message_id=uuid.uuid4().hex, role=model.Role.USER, parts=[model.Part(text=text)], **fields)
    return model.SendMessageRequest(message=message, configuration=configuration)


@dataclass
class Answer:
    status: int | str  # HTTP's number, or the name of gRPC's code
    text: str = ""  # all that came back
    reason: str = "OK"
    challenge: str = ""
    retry: str = ""
    value: Any = None
    rest: Any = field(default=None, repr=False)  # of an open stream: `await rest()` gives the reason that ends it


def _reason(details: list[dict]) -> str:
    return next(each["reason"] for each in details if "reason" in each)


class Wire:
    def __init__(
        self, gateway: Gateway, tls: tuple[ssl.SSLContext, grpc.ChannelCredentials] | None = None, grpc_at: str = ""
    ) -> None:
        self.url, target = gateway.url, grpc_at or gateway.grpc
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls[0] if tls else True))
        options = [("grpc.use_local_subchannel_pool", 1)]
        self._channel = (
            grpc.aio.secure_channel(target, tls[1], options) if tls else grpc.aio.insecure_channel(target, options)
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.http.close()
        await self._channel.close()

    async def get(self, path: str, headers: Headers | None = None) -> tuple[int, Any]:
        async with self.http.get(self.url + path, headers=headers) as response:
            return response.status, await response.json() if "json" in response.content_type else await response.text()

    async def card(self, tenant: str, headers: Headers | None = None, query: str = "") -> tuple[int, Any]:
        return await self.get(f"/{tenant}/.well-known/agent-card.json{query}", headers)

    async def send(self, tenant: str, headers: Headers, text: str = "echo", form: Form = JSONRPC) -> Answer:
        return await self.ask(tenant, headers, Operation.SEND_MESSAGE, saying(text), form)

    async def ask(self, *arguments: Any) -> Answer:
        async with self.open(*arguments) as answer:
            return answer

    def open(self, tenant: str, headers: Headers, operation: Operation, request: Any, form: Form = JSONRPC) -> Any:
        """A context manager, within which a stream stays open."""
        return (self._grpc if form.binding == "GRPC" else self._http)(tenant, headers, operation, request, form)

    @asynccontextmanager
    async def _http(
        self, tenant: str, headers: Headers, operation: Operation, request: Any, form: Form
    ) -> AsyncIterator[Answer]:
        rpc = form.binding == "JSONRPC"
        dialect: Any = (dialects().jsonrpc if rpc else dialects().rest)[form.version]
        verb, target, body = _http_request(dialect, rpc, operation, request)
        headers = {"content-type": "application/json", "a2a-version": form.version, **headers}
        url = f"{self.url}/{tenant}".rstrip("/") + target
        async with self.http.request(verb, url, data=body, headers=headers) as response:

            async def event() -> dict:
                async for line in response.content:
                    if line.startswith(b"data:"):
                        return json.loads(line[5:])
                return {}

            async def rest() -> str:
                while (each := await event()) and "error" not in each:
                    pass
                return _reason(each["error"]["data" if rpc else "details"]) if each else "OK"

            streaming = response.content_type == "text/event-stream"
            document = await event() if streaming else json.loads(await response.read())
            answer = Answer(response.status, f"{dict(response.headers)} {document}", rest=rest)
            answer.challenge = response.headers.get("www-authenticate", "")
            answer.retry = response.headers.get("retry-after", "")
            if "error" in document:
                answer.reason = _reason(document["error"]["data" if rpc else "details"])
            elif not streaming and (form.version, operation) != ("0.3", Operation.LIST_TASKS):
                answer.value = dialect.decode_response(
                    operation, json.dumps(document["result"] if rpc else document).encode()
                )
            yield answer

    @asynccontextmanager
    async def _grpc(
        self, tenant: str, headers: Headers, operation: Operation, request: Any, form: Form
    ) -> AsyncIterator[Answer]:
        dialect = dialects().grpc[form.version]
        method = (self._channel.unary_stream if operation.streaming else self._channel.unary_unary)(
            dialect.methods[operation]
        )
        metadata = [*headers.items(), *([("x-a2a-tenant", tenant)] if tenant else [])]
        call = method(dialect.encode_request(operation, request), metadata=metadata)

        async def rest() -> str:
            try:
                while await call.read() is not grpc.aio.EOF:
                    pass
            except grpc.aio.AioRpcError as error:
                return _refusal(error).reason
            return "OK"

        try:
            body = await (call.read() if operation.streaming else call)
            value = None if operation.streaming else dialect.decode_response(operation, body)
            answer = Answer("OK", repr(body), value=value, rest=rest)
        except grpc.aio.AioRpcError as error:
            answer = _refusal(error)
        try:
            yield answer
        finally:
            call.cancel()


def _http_request(dialect: Any, rpc: bool, operation: Operation, request: Any) -> tuple[str, str, bytes | None]:
    # The gateway serves 0.3's listing but never sends it, so its dialects cannot spell the request.
    if rpc:
        listing = operation not in dialect.methods
        method = "tasks/list" if listing else dialect.methods[operation]
        params = b"{}" if listing else dialect.encode_request(operation, request)
        return "POST", "/", b'{"jsonrpc":"2.0","id":1,"method":"%b","params":%b}' % (method.encode(), params)
    spelled = dialect.encode_rest(operation, request)
    return (spelled.method, spelled.target, spelled.body) if spelled else ("GET", "/v1/tasks", None)


def _refusal(error: grpc.aio.AioRpcError) -> Answer:
    trailers = list(error.trailing_metadata() or ())
    details = decode_details(trailers)
    return Answer(
        error.code().name,
        f"{error.details()} {trailers}",
        _reason(details) if details else "NO_CONNECTION",
        dict(trailers).get("www-authenticate", ""),
        next((each["retryDelay"] for each in details if "retryDelay" in each), ""),
    )
