"""How one (binding, version) spells the protocol. Servers and clients move bytes; a dialect gives them meaning."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from gateway.protocol.events import Event
from gateway.protocol.model import StreamResponse
from gateway.protocol.operations import Operation


class Dialect(Protocol):
    """Bodies are JSON-RPC `params` and `result` values, REST bodies, or serialized protobuf messages.

    Decoding a request raises `A2AError` with the reason and field that the caller should see. Decoding a response
    or an event raises it with `INVALID_AGENT_RESPONSE`. An empty response is None in the model.
    """

    @property
    def version(self) -> str: ...

    def decode_request(self, operation: Operation, body: bytes) -> Any: ...

    def encode_response(self, operation: Operation, response: Any) -> bytes: ...

    def encode_events(self, events: Sequence[Event], finished: bool) -> list[bytes]:
        """One body for each event; JSON ones are a single line. `finished` says that the last ends the stream."""

    def encode_request(self, operation: Operation, request: Any) -> bytes: ...

    def decode_response(self, operation: Operation, body: bytes) -> Any: ...

    def decode_event(self, body: bytes) -> StreamResponse: ...


class MethodDialect(Dialect, Protocol):
    """JSON-RPC or gRPC, where a name picks the operation. A gRPC name is the full path, /package.Service/Method."""

    @property
    def operations(self) -> Mapping[str, Operation]:
        """Every name that is served."""

    @property
    def methods(self) -> Mapping[Operation, str]:
        """The name by which to call an operation. One that this version lacks is absent."""


class Route(Struct, frozen=True):
    """A REST route, without the tenant prefix. Each `{variable}` is one path segment."""

    method: str
    template: str  # such as /tasks/{id}:cancel
    operation: Operation


class RestRequest(Struct, frozen=True):
    method: str
    target: str  # percent-encoded path and query, without the tenant prefix
    body: bytes | None


class RestDialect(Dialect, Protocol):
    @property
    def routes(self) -> Sequence[Route]:
        """Every route that is served."""

    def decode_rest(self, operation: Operation, variables: Mapping[str, str], query: str, body: bytes) -> Any:
        """Join a route's percent-decoded variables, the raw query string and the body into one request."""

    def encode_rest(self, operation: Operation, request: Any) -> RestRequest | None:
        """None if this version lacks the operation."""
