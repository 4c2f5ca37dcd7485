"""Calling an agent over JSON-RPC."""

from collections.abc import Mapping
from typing import Any, cast

import msgspec
from msgspec import Raw, Struct
from yarl import URL

from bindings.dialect import MethodDialect
from bindings.http.client import HttpClient
from bindings.http.error_bodies import parsed
from bindings.http.transport import HttpTransport
from bindings.limits import WireLimits
from bindings.refusals import lacking, refusal, unreadable
from bindings.transport import Answer
from gateway.protocol.errors import Reason
from gateway.protocol.model import ABSENT
from gateway.protocol.operations import Operation


class _Response(Struct):
    """The id is not checked: one exchange carries one request, and some agents echo it wrongly."""

    result: Raw = ABSENT
    error: Raw = ABSENT


_decode = msgspec.json.Decoder(_Response).decode


class JsonRpcTransport(HttpTransport):
    def __init__(
        self, http: HttpClient, url: URL, dialect: MethodDialect, stated_version: str, limits: WireLimits
    ) -> None:
        super().__init__(http, dialect, stated_version, limits)
        self._url, self._dialect = url, dialect
        self._sent = 0

    async def exchange(self, operation: Operation, request: Any, headers: Mapping[str, str]) -> Answer:
        if (method := self._dialect.methods.get(operation)) is None:
            raise lacking(operation)
        self._sent += 1
        params = self._dialect.encode_request(operation, request)
        body = b'{"jsonrpc":"2.0","id":%d,"method":"%b","params":%b}' % (self._sent, method.encode(), params)
        response = await self._request(operation, "POST", self._url, headers, body)
        if response.url is not self._url and response.status == 200 and not self._url.user:
            self._url = response.url  # redirected, as a rule to add a slash: go straight there from now on
        return await self._answer(operation, request, response)

    def _unwrap(self, body: bytes) -> bytes:
        try:
            response = _decode(body)
        except msgspec.DecodeError as error:
            raise unreadable(f"it is not a JSON-RPC response ({error})") from None
        if response.error and (reported := parsed(bytes(response.error))):
            raise refusal(reported, Reason.INTERNAL)
        if not response.result:
            raise unreadable("it has neither a result nor an error")
        return cast("bytes", response.result)  # dialects take any buffer
