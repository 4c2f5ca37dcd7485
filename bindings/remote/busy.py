"""Telling that an agent is busy, and for how long."""

import time
from collections.abc import Callable, Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

from yarl import URL

from bindings.http.response import Response
from bindings.remote.client import AgentClient
from gateway.protocol.errors import BusyError

_LONGEST_WAIT = 86_400.0


class BusyAwareClient(AgentClient):
    """Raises `BusyError` for a 429, and for a 503 with `Retry-After`."""

    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None,
        on_sent: Callable[[], None] | None = None,
    ) -> Response:
        response = await super().request(method, url, headers, body, on_sent)
        if response.status == 429 or (response.status == 503 and "Retry-After" in response.headers):
            response.let_go()
            wait = retry_after_seconds(response.headers.get("Retry-After", ""))
            raise BusyError(f"The agent turned the request away with HTTP {response.status}", wait)
        return response


def retry_after_seconds(header: str) -> float | None:
    """The header holds seconds or a date. Anything else counts as none."""
    try:
        if header.isascii() and header.isdigit():
            seconds = float(header)
        else:
            date = parsedate_to_datetime(header)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _LONGEST_WAIT)
