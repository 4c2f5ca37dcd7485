"""An agent's HTTP response, whose body is read as it arrives. Read it to its end, `let_go` of it, or `close` it."""

import asyncio

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from bindings.http.sse import reply_too_large
from bindings.transport import LINGER
from gateway.capacity.memory import BUDGET, SMALL, Stage
from gateway.protocol.errors import OutcomeUnknownError

CUT = (aiohttp.ClientError, HttpProcessingError, OSError)


class Response:
    __slots__ = ("_body", "_response", "headers", "status", "url")

    def __init__(self, url: URL, response: aiohttp.ClientResponse) -> None:
        self.url = url
        self.status = response.status
        self.headers = response.headers
        self._response = response
        self._body = response.content

    @property
    def complete(self) -> bool:
        """All of the body has arrived, read or not."""
        return self._body.is_eof()

    @property
    def content_type(self) -> str:
        return self._response.content_type

    @property
    def charset(self) -> str | None:
        return self._response.charset

    @property
    def filename(self) -> str:
        disposition = self._response.content_disposition
        return (disposition and disposition.filename) or ""

    async def read_some(self) -> bytes:
        """All of the body that has arrived; nothing at its end."""
        try:
            return await self._body.readany()
        except CUT as error:
            self.close()
            raise broken_off(error) from None

    async def read_all(self, limit: int) -> bytes:
        pieces, size = [], 0
        try:
            while piece := await self.read_some():
                pieces.append(piece)
                size += len(piece)
                if size > limit:
                    raise reply_too_large(limit)
                if size > SMALL:
                    await BUDGET.claim(min(max(self._response.content_length or 0, size), limit), Stage.OWED)
        except BaseException:
            self.close()
            raise
        return b"".join(pieces)

    def let_go(self) -> None:
        """Stop reading. The connection can be used again if the body ends, so give it a moment to."""
        if not self.complete:
            asyncio.get_running_loop().call_later(LINGER, self.close)

    def close(self) -> None:
        """A connection whose response has ended is back in the pool, and stays open."""
        self._response.close()


def broken_off(error: Exception) -> OutcomeUnknownError:
    if isinstance(error, HttpProcessingError | aiohttp.ClientResponseError):
        return OutcomeUnknownError(f"The reply is not HTTP: {error.message}")
    return OutcomeUnknownError(str(error) or type(error).__name__)
