"""A2A 1.0 as JSON: JSON-RPC's params and results, and REST."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from bindings.cards import RequirementsShape, encode_card, salvage_card
from bindings.codec import routes
from bindings.codec.base import BaseDialect
from bindings.codec.extras import spread
from bindings.codec.generated.canonical import IS_CANONICAL
from bindings.codec.normaliser import Normaliser
from bindings.codec.part_count import check_part_count
from bindings.dialect import RestRequest, Route
from gateway.protocol.events import Event, encode
from gateway.protocol.model import AgentCard
from gateway.protocol.operations import Operation

_CANONICAL: dict[type, tuple[Callable[[bytes], Any], Callable[[Any], bool]]] = {
    kind: (msgspec.json.Decoder(kind).decode, check) for kind, check in IS_CANONICAL.items()
}


class TolerantJson(BaseDialect):
    def __init__(self, normaliser: Normaliser, requirements: RequirementsShape) -> None:
        self._normaliser, self._requirements = normaliser, requirements

    def decode_request(self, operation: Operation, body: bytes) -> Any:
        check_part_count(body)
        return super().decode_request(operation, body)

    def read(self, kind: type, body: bytes) -> Any:
        return salvage_card(bytes(body)) if kind is AgentCard else self._normaliser.read(kind, body)


class CanonicalJson(TolerantJson):
    """The model is its own wire form, so most messages take one msgspec call each way."""

    def read(self, kind: type, body: bytes) -> Any:
        if kind is not AgentCard:
            decode, is_canonical = _CANONICAL[kind]
            try:
                if is_canonical(message := decode(body)):
                    return message
                del message  # it may be large
            except (msgspec.DecodeError, RecursionError):
                pass  # the normaliser understands it, or says what is wrong
        return super().read(kind, body)

    def write(self, message: Any) -> bytes:
        if type(message) is AgentCard:
            return encode_card(message, self._requirements, hybrid=False)
        return b"{}" if message is None else spread(encode(message))

    def encode_events(self, events: Sequence[Event], finished: bool) -> list[bytes]:
        return [spread(event.json) for event in events]


class Routed(TolerantJson):
    """Spreads a request over a path, a query and a body."""

    routes: Sequence[Route]

    def __init__(self, normaliser: Normaliser, requirements: RequirementsShape) -> None:
        super().__init__(normaliser, requirements)
        self._outbound = {route.operation: route for route in reversed(self.routes)}

    def decode_rest(self, operation: Operation, variables: Mapping[str, str], query: str, body: bytes) -> Any:
        if query and (not body or self._outbound[operation].method != "POST"):
            body = encode(dict(parse_qsl(query)))
        request = self.decode_request(operation, body)
        routes.bind(request, variables)
        return request

    def encode_rest(self, operation: Operation, request: Any) -> RestRequest | None:
        route = self._outbound[operation]
        body = self.encode_request(operation, request) if route.method == "POST" else None
        return RestRequest(route.method, routes.target(route, request), body)


class JsonRpc(CanonicalJson):
    operations: Mapping[str, Operation] = routes.BY_NAME
    methods: Mapping[Operation, str] = {operation: operation.value for operation in Operation}


class Rest(Routed, CanonicalJson):
    routes = tuple(routes.with_both_subscribe_verbs(routes.declared_routes(), preferred="POST"))
