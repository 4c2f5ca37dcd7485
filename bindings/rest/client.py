"""Calling an agent over HTTP+JSON."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from yarl import URL

from bindings.dialect import RestDialect
from bindings.http.client import HttpClient
from bindings.http.error_bodies import error_in
from bindings.http.transport import HttpTransport
from bindings.limits import WireLimits
from bindings.refusals import lacking, refusal
from bindings.transport import Answer
from bindings.v03 import conventions as v03
from gateway.protocol.errors import Reason
from gateway.protocol.operations import Operation

_OPENS_WITH_ERROR = re.compile(rb'\s*\{\s*"error"\s*:\s*["{]')
_OTHER_VERB = {"GET": "POST", "POST": "GET"}


class RestTransport(HttpTransport):
    def __init__(
        self, http: HttpClient, url: URL, dialect: RestDialect, stated_version: str, limits: WireLimits
    ) -> None:
        super().__init__(http, dialect, stated_version, limits)
        self._dialect = dialect
        self._base, _, self._query = str(url).partition("?")
        self._base = self._base.rstrip("/")
        # The specification's text and its proto disagree on the verb for :subscribe, and so do agents.
        self._subscribe_verb = v03.SUBSCRIBE_VERB if dialect.version == v03.VERSION else "POST"

    async def exchange(self, operation: Operation, request: Any, headers: Mapping[str, str]) -> Answer:
        if (encoded := self._dialect.encode_rest(operation, request)) is None:
            raise lacking(operation)
        url = _url(self._base, encoded.target, self._query)
        if operation is not Operation.SUBSCRIBE_TO_TASK:
            response = await self._request(operation, encoded.method, url, headers, encoded.body)
            return await self._answer(operation, request, response)

        verb = self._subscribe_verb
        response = await self._request(operation, verb, url, headers, None)
        if response.status in (404, 405):
            response.let_go()
            response = await self._request(operation, _OTHER_VERB[verb], url, headers, None)
            if response.status < 300:
                self._subscribe_verb = _OTHER_VERB[verb]
        return await self._answer(operation, request, response)

    def _unwrap(self, body: bytes) -> bytes:
        if _OPENS_WITH_ERROR.match(body):
            raise refusal(error_in(body), Reason.INTERNAL)
        return body

    def _status_reason(self, operation: Operation, status: int, error: Any) -> Reason:
        # A 404 may mean no such task or no such route. Web frameworks' own pages do not speak of tasks.
        if status == 404 and "task" in str(error).lower().replace("/tasks", ""):
            return Reason.TASK_NOT_FOUND
        return super()._status_reason(operation, status, error)


@lru_cache(256)
def _url(base: str, target: str, query: str) -> URL:
    if query:
        target += ("&" if "?" in target else "?") + query
    return URL(base + target, encoded=True)
