"""An agent's HTTP response, whose body is read as it arrives. Read it to its end, `let_go` of it, or `close` it."""

import asyncio

import aiohttp
from aiohttp.connector import Connection
from aiohttp.helpers import HeadersMixin
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

from bindings.http.sse import reply_too_large
from bindings.transport import LINGER
from gateway.protocol.errors import OutcomeUnknownError

CUT = (aiohttp.ClientError, HttpProcessingError, OSError)


class Response(HeadersMixin):
    """The mixin gives `content_type` and `charset`."""

    def __init__(self, url: URL, connection: Connection, head: RawResponseMessage, body: aiohttp.StreamReader) -> None:
        self.url = url
        self.status = head.code
        self.headers = self._headers = head.headers
        self._connection = connection
        self._body = body
        body.on_eof(self._release)

    @property
    def complete(self) -> bool:
        """All of the body has arrived, read or not."""
        return self._body.is_eof()

    @property
    def filename(self) -> str:
        _, parameters = aiohttp.parse_content_disposition(self.headers.get("Content-Disposition"))
        return aiohttp.content_disposition_filename(parameters) or ""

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
        except BaseException:
            self.close()
            raise
        return b"".join(pieces)

    def let_go(self) -> None:
        """Stop reading. The connection can be used again if the body ends, so give it a moment to."""
        if not self.complete:
            timer = asyncio.get_running_loop().call_later(LINGER, self.close)
            self._body.on_eof(timer.cancel)

    def close(self) -> None:
        drop(self._connection)

    def _release(self) -> None:
        if _still_sending(self._connection):  # answered early, as a request that is too large is
            self.close()
        else:
            self._connection.release()


def drop(connection: Connection) -> None:
    """Close it now. The transport would first wait for the peer to take the rest of the request."""
    if connection.protocol and _still_sending(connection):
        connection.protocol.abort()
    connection.close()


def _still_sending(connection: Connection) -> bool:
    return (transport := connection.transport) is not None and transport.get_write_buffer_size() > 0


def broken_off(error: Exception) -> OutcomeUnknownError:
    if isinstance(error, HttpProcessingError):
        return OutcomeUnknownError(f"The reply is not HTTP: {error.message}")
    return OutcomeUnknownError(str(error) or type(error).__name__)
