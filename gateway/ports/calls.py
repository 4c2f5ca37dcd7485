"""A request on its way in: what a binding hands over, and what the engine receives once it is admitted."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from msgspec import Struct

from gateway.ports.agent import Tenant
from gateway.protocol.commands import Origin, PushRecord
from gateway.protocol.events import EventStream
from gateway.protocol.model import AgentCard
from gateway.protocol.operations import Operation


class Call(Struct):
    """What a binding knows about a request, apart from its body."""

    binding: str  # JSONRPC, HTTP+JSON, GRPC or MCP
    version: str  # the dialect that the request is written in: "1.0" or "0.3"
    headers: Mapping[str, str]  # HTTP headers or gRPC metadata: lower-case names, repeats joined by ", "
    tenant: str = ""  # the tenant in the URL's path
    peer: str = ""  # the client's address
    certificate: bytes | None = None  # the client's verified TLS certificate, as DER
    extensions: tuple[str, ...] = ()  # the extensions that the client asks for
    counted: bool = False  # it has already been charged to its caller's rate
    patience: float = 0  # if set: seconds after which a stream starts with its task, though the agent has not answered
    activated: tuple[str, ...] = ()  # set on the way out: those that the agent activated


class Admitted(Struct):
    """A request that has been authenticated, routed, authorized and validated."""

    tenant: Tenant
    origin: Origin
    call: Call
    push: PushRecord | None = None  # from a send's inline config
    max_push_configs: int = 10
    max_wait: float | None = None  # the caller's


class Handler(Protocol):
    """The one path that every binding enters. Its methods raise nothing but `A2AError`.

    `decode` parses the request. It is called after authentication, so a stranger's body costs nothing. It may return
    a coroutine, which is awaited: a large request is parsed off the event loop.
    """

    async def call(self, call: Call, operation: Operation, decode: Callable[[], Any]) -> Any:
        """Run a unary operation and return its response message, or None if that is empty."""

    async def stream(self, call: Call, operation: Operation, decode: Callable[[], Any]) -> EventStream:
        """Open a streaming operation. Whatever goes wrong before the first event is raised here."""

    async def card(self, call: Call, only_binding: str = "") -> AgentCard:
        """The tenant's public card."""
