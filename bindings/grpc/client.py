"""Calling an agent over gRPC."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

import grpc

from bindings.dialect import MethodDialect
from bindings.grpc.coding import decoded, encoded
from bindings.grpc.status import decode_details
from bindings.http.sse import reply_too_large
from bindings.limits import METADATA_LIMITS, WireLimits
from bindings.parameters import VERSION_HEADER, extensions_in
from bindings.refusals import lacking, refusal
from bindings.transport import CONNECT_TIMEOUT, LINGER, Answer
from gateway.capacity.memory import BUDGET, Stage
from gateway.protocol.errors import OutcomeUnknownError, Reason, UnreachableError
from gateway.protocol.model import StreamResponse
from gateway.protocol.operations import Operation

T = TypeVar("T")

_READY = grpc.ChannelConnectivity.READY
_READ_AHEAD_BYTES = 256 << 10
_BY_STATUS = {
    grpc.StatusCode.INVALID_ARGUMENT: Reason.INVALID_PARAMS,
    grpc.StatusCode.NOT_FOUND: Reason.TASK_NOT_FOUND,
    grpc.StatusCode.FAILED_PRECONDITION: Reason.UNSUPPORTED_OPERATION,
    grpc.StatusCode.UNIMPLEMENTED: Reason.METHOD_NOT_FOUND,
    grpc.StatusCode.UNAUTHENTICATED: Reason.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED: Reason.PERMISSION_DENIED,
    grpc.StatusCode.RESOURCE_EXHAUSTED: Reason.RATE_LIMITED,
    grpc.StatusCode.UNAVAILABLE: Reason.UNAVAILABLE,
}
_CUT_STATUSES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED)
_CUT_TEXTS = ("RST_STREAM", "Stream removed")  # the library's words for a cut that it reports under another status


def open_channel(
    address: str, credentials: grpc.ChannelCredentials | None, limits: WireLimits, authority: str = ""
) -> grpc.aio.Channel:
    """`authority` is the name to verify and to send, if that is not `address`."""
    options = (
        ("grpc.max_receive_message_length", limits.largest_reply),
        # An agent that is back must be found within one caller's wait for the channel.
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        # A server with default settings drops a client that pings more often than every five minutes.
        ("grpc.keepalive_time_ms", 330_000),
        ("grpc.http2.max_pings_without_data", 0),
        # A service config from DNS could turn on retries, and send a message twice.
        ("grpc.service_config_disable_resolution", 1),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", 0),
        *([("grpc.default_authority", authority)] if authority else []),
        *METADATA_LIMITS,
    )
    if credentials is None:
        return grpc.aio.insecure_channel(address, options)
    return grpc.aio.secure_channel(address, credentials, options)


class GrpcTransport:
    def __init__(
        self, channel: grpc.aio.Channel, dialect: MethodDialect, stated_version: str, limits: WireLimits
    ) -> None:
        self._channel, self._dialect, self._limits = channel, dialect, limits
        self._version = (VERSION_HEADER, stated_version)
        self._methods: dict[Operation, Callable[..., Any]] = {
            operation: channel.unary_stream(path) if operation.streaming else channel.unary_unary(path)
            for operation, path in dialect.methods.items()
        }

    async def exchange(self, operation: Operation, request: Any, headers: Mapping[str, str]) -> Answer:
        if (method := self._methods.get(operation)) is None:
            raise lacking(operation)
        body = await encoded(self._dialect.encode_request, operation, request)
        # A failed call does not say whether it left, so none is started on a channel that is not connected.
        if self._channel.get_state() is not _READY:
            await self._connect()
        metadata = [(name.lower(), value) for name, value in headers.items() if name != "connection"]  # not in HTTP/2
        call = method(body, metadata=(self._version, *metadata))
        limit = self._limits.reply_limit(request)
        if not operation.streaming:
            try:
                response = await _within(limit, partial(self._dialect.decode_response, operation), await call)
            except grpc.aio.AioRpcError as error:
                translated = self.translated(error)
                raise translated from translated.__cause__
            return Answer(response, _activated([*await call.initial_metadata(), *await call.trailing_metadata()]))

        feed = _MessageFeed(self, call, partial(_within, limit, self._dialect.decode_event))
        try:
            return Answer(await feed.read(), _activated(await call.initial_metadata()), feed)
        except BaseException:
            feed.close()
            raise

    async def _connect(self) -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT / 2):
                await self._channel.channel_ready()
        except TimeoutError:
            raise UnreachableError("No gRPC connection could be made") from None

    def translated(self, error: grpc.aio.AioRpcError) -> Exception:
        code, text = error.code(), error.details() or ""
        details = decode_details(error.trailing_metadata() or ())
        otherwise = _BY_STATUS.get(code, Reason.INTERNAL)
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in text:
            if "CLIENT: Received" in text:
                return reply_too_large(self._limits.largest_reply)
            otherwise = Reason.TOO_LARGE
        elif not details and (code in _CUT_STATUSES or any(words in text for words in _CUT_TEXTS)):
            return OutcomeUnknownError(f"{code.name}: {text}")
        return refusal({"message": text, "details": details}, otherwise, f"The agent answered {code.name}")


async def _within(limit: int, decode: Callable[[bytes], T], message: bytes) -> T:
    """The channel's own limit has to be that of the largest reply of any kind."""
    if len(message) > limit:
        raise reply_too_large(limit)
    await BUDGET.claim(len(message), Stage.OWED)
    return await decoded(decode, message)


def _activated(metadata: Iterable[tuple[str, Any]]) -> tuple[str, ...]:
    return tuple(uri for name, value in metadata for uri in extensions_in({name: value}))


class _MessageFeed:
    """gRPC hands over one message at a time. Reading ahead lets those that arrive during a commit share the next."""

    def __init__(self, link: GrpcTransport, call: Any, decode: Callable[[bytes], Awaitable[StreamResponse]]) -> None:
        self._link, self._call, self._decode = link, call, decode
        self._batch: list[StreamResponse] = []
        self._size = 0
        self._arrived, self._taken = asyncio.Event(), asyncio.Event()
        self._failure: Exception | None = None
        self._ended = False
        self._cutter: asyncio.TimerHandle | None = None
        self._reader = asyncio.create_task(self._read_ahead())

    async def read(self) -> list[StreamResponse]:
        if not (self._batch or self._ended):
            self._arrived.clear()
            await self._arrived.wait()
        batch, self._batch, self._size = self._batch, [], 0
        self._taken.set()
        if self._failure and not batch:
            raise self._failure
        return batch

    def close(self) -> None:
        # An agent may still be tidying up after its last event, and a cancel would interrupt that.
        if not self._ended:
            self._cutter = asyncio.get_running_loop().call_later(LINGER, self._reader.cancel)

    async def _read_ahead(self) -> None:
        try:
            while (message := await self._call.read()) is not grpc.aio.EOF:
                event = await self._decode(message)
                self._batch.append(event)
                self._arrived.set()
                self._size += len(message)
                if self._size > _READ_AHEAD_BYTES:
                    self._taken.clear()
                    await self._taken.wait()
        except grpc.aio.AioRpcError as error:
            self._failure = self._link.translated(error)
        except asyncio.CancelledError:  # also how the library reports that the channel was closed
            self._failure = OutcomeUnknownError("The call was cancelled")
        except Exception as error:
            self._failure = error
        finally:
            self._ended = True
            self._arrived.set()
            self._call.cancel()
            if self._cutter:
                self._cutter.cancel()
