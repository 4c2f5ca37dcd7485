"""Serving gRPC: both versions' services on raw bytes, with health and reflection."""

import asyncio
import ssl
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NoReturn
from urllib.parse import unquote

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from bindings.clients import dialect_for
from bindings.descriptors import POOL, SERVICES
from bindings.dialect import MethodDialect
from bindings.dialects import dialects
from bindings.errors import presentable
from bindings.grpc.accepting import Acceptors
from bindings.grpc.coding import decoded, encoded, encoded_events
from bindings.grpc.status import encode_status
from bindings.limits import METADATA_LIMITS, WireLimits
from bindings.parameters import EXTENSION_HEADERS, VERSION_HEADER, extensions_in, joined, require_supported
from gateway.capacity.memory import BUDGET, Stage
from gateway.ports.calls import Call, Handler
from gateway.protocol.errors import A2AError, Reason, unavailable
from gateway.protocol.events import EventStream
from gateway.protocol.operations import Operation

Context = grpc.aio.ServicerContext[bytes, bytes]

FIRST_EVENT_ID = "first-event-id"

_BUSIEST = (Operation.SEND_MESSAGE, Operation.SEND_STREAMING_MESSAGE, Operation.GET_TASK, Operation.SUBSCRIBE_TO_TASK)
_KEEPALIVE = (
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # By default a client that pings more than once in five minutes is sent away, which ends quiet subscriptions.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)


class GrpcServer:
    """Create it inside the running loop."""

    def __init__(self, handler: Handler, limits: WireLimits, reuse_port: bool = False) -> None:
        self._handler, self._limits = handler, limits
        self._tls = False
        self._server = grpc.aio.server(
            options=(
                ("grpc.so_reuseport", int(reuse_port)),
                ("grpc.max_receive_message_length", limits.max_request_bytes),
                # The core starts to refuse calls once 1,000 wait to be picked up, which a burst of streams exceeds.
                ("grpc.server.max_pending_requests", 20_000),
                ("grpc.server.max_pending_requests_hard_limit", 40_000),
                # Probing widens the window of every call, so those that wait for memory would be taken in regardless.
                ("grpc.http2.bdp_probe", 0),
                *_KEEPALIVE,
                *METADATA_LIMITS,
            )
        )
        self._acceptors = Acceptors(self._server)
        for version, dialect in dialects(limits.max_depth).grpc.items():
            methods = {
                path.rpartition("/")[2]: self._method(dialect, operation)
                for path, operation in dialect.operations.items()
            }
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICES[version], methods)])
            for path in map(dialect.methods.__getitem__, _BUSIEST):
                self._acceptors.add(path, methods[path.rpartition("/")[2]])
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        self._add_reflection()

    def listen(self, address: str, credentials: grpc.ServerCredentials | None = None) -> int:
        """Bind an address, before `start`, and return its port."""
        self._tls |= credentials is not None
        try:
            if credentials is None:
                return self._server.add_insecure_port(address)
            return self._server.add_secure_port(address, credentials)
        except RuntimeError as error:
            raise OSError(f"Cannot listen for gRPC on {address}: it is in use, or not on this machine") from error

    async def start(self) -> None:
        await self.set_serving(True)
        await self._server.start()
        self._acceptors.start()

    async def set_serving(self, serving: bool) -> None:
        """What the health service reports."""
        statuses = health_pb2.HealthCheckResponse
        for service in ("", *SERVICES.values()):
            await self._health.set(service, statuses.SERVING if serving else statuses.NOT_SERVING)

    async def stop(self, grace: float | None) -> None:
        await self._server.stop(grace)

    def _add_reflection(self) -> None:
        for described in (health_pb2, reflection_pb2):
            POOL.AddSerializedFile(described.DESCRIPTOR.serialized_pb)
        services = (*SERVICES.values(), health.SERVICE_NAME, reflection.SERVICE_NAME)
        handler = grpc.stream_stream_rpc_method_handler(
            reflection.aio.ReflectionServicer(services, POOL).ServerReflectionInfo,
            reflection_pb2.ServerReflectionRequest.FromString,
            reflection_pb2.ServerReflectionResponse.SerializeToString,
        )
        # The library has only v1alpha. v1 is the same on the wire.
        self._server.add_generic_rpc_handlers(
            grpc.method_handlers_generic_handler(name, {"ServerReflectionInfo": handler})
            for name in (reflection.SERVICE_NAME, "grpc.reflection.v1.ServerReflection")
        )

    def _method(self, usual: MethodDialect, operation: Operation) -> "grpc.RpcMethodHandler[bytes, bytes]":
        handler, version, max_depth = self._handler, usual.version, self._limits.max_depth

        async def unary(_: object, context: Context) -> bytes:
            try:
                call = self._call(context, version)
                dialect = dialect_for(call, usual, max_depth)
                decode = partial(dialect.decode_request, operation)
                response = await handler.call(call, operation, partial(self._read, context, decode))
                body = await encoded(dialect.encode_response, operation, response)
            except Exception as error:
                await _abort(context, error, version)
            if call.activated:
                await context.send_initial_metadata(_activation(call))
            return body

        async def streaming(_: object, context: Context) -> None:
            try:
                call = self._call(context, version)
                dialect = dialect_for(call, usual, max_depth)
                decode = partial(dialect.decode_request, operation)
                stream = await handler.stream(call, operation, partial(self._read, context, decode))
                try:
                    await context.send_initial_metadata(((FIRST_EVENT_ID, str(stream.first_seq)), *_activation(call)))
                    await self._write(stream, dialect, context)
                finally:
                    stream.close()
            except grpc.aio.InternalError:
                pass  # a write failed, because the client has gone
            except Exception as error:
                await _abort(context, error, version)

        # On the wire, one request is a stream of one. Declared so, it is read only once its caller is admitted.
        if operation.streaming:
            return grpc.stream_stream_rpc_method_handler(streaming)
        return grpc.stream_unary_rpc_method_handler(unary)

    async def _read(self, context: Context, decode: Callable[[bytes], Any]) -> Any:
        """gRPC does not tell a message's size beforehand, so there has to be room for the largest while it is read."""
        await BUDGET.claim(self._limits.max_request_bytes, Stage.ARRIVING)
        request = await context.read()
        if not isinstance(request, bytes):
            raise A2AError(Reason.INVALID_REQUEST, "The call ended without a request")
        await BUDGET.revise(len(request))
        return await decoded(decode, request)

    async def _write(self, stream: EventStream, dialect: MethodDialect, context: Context) -> None:
        patience, loop = self._limits.send_timeout, asyncio.get_running_loop()
        writing_since = 0.0
        timer: asyncio.TimerHandle

        def watch() -> None:  # one timer for the stream costs less than one for each write
            nonlocal timer
            if writing_since and loop.time() - writing_since >= patience:
                stall.reschedule(0)
            else:
                timer = loop.call_at((writing_since or loop.time()) + patience, watch)

        timer = loop.call_later(patience, watch)
        try:
            async with asyncio.timeout(None) as stall:
                while events := await stream.read():
                    bodies, uncarriable = await encoded_events(dialect, events, stream.finished)
                    for body in bodies:
                        writing_since = loop.time()
                        await context.write(body)
                    writing_since = 0.0
                    del bodies
                    if uncarriable:
                        raise uncarriable
        except TimeoutError:
            raise unavailable("The stream was not being read: subscribe again with last-event-id") from None
        finally:
            timer.cancel()

    def _call(self, context: Context, version: str) -> Call:
        metadata: Any = context.invocation_metadata() or ()
        headers = dict(metadata)
        if len(headers) < len(metadata) or any(name.endswith("-bin") for name in headers):
            headers = joined(pair for pair in metadata if isinstance(pair[1], str))
        require_supported(headers.get(VERSION_HEADER))
        certificate = _certificate(context) if self._tls else None
        return Call("GRPC", version, headers, "", _host(context.peer()), certificate, extensions_in(headers))


@lru_cache(maxsize=1024)
def _host(peer: str) -> str:
    """The address in `ipv4:127.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
    return unquote(peer.partition(":")[2].rpartition(":")[0]).strip("[]")


def _certificate(context: Context) -> bytes | None:
    for pem in context.auth_context().get("x509_pem_cert", ()):
        return ssl.PEM_cert_to_DER_cert(pem.decode())
    return None


def _activation(call: Call) -> tuple[tuple[str, str], ...]:
    return ((EXTENSION_HEADERS[call.version], ", ".join(call.activated)),) if call.activated else ()


async def _abort(context: Context, error: Exception, version: str) -> NoReturn:
    await context.abort(*encode_status(presentable(error), version))
