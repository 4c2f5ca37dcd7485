"""A protocol that sends what is ready together in one system call. uvloop makes one for each write."""

import asyncio
from contextlib import suppress
from typing import cast


class Gathering(asyncio.Protocol):
    transport: asyncio.Transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._soon = asyncio.get_running_loop().call_soon
        self._unsent: list[bytes] = []

    def put(self, data: bytes) -> None:
        if not self._unsent:
            self._soon(self._flush)
        self._unsent.append(data)

    def _flush(self) -> None:
        pieces, self._unsent = self._unsent, []
        if not self.transport.is_closing():
            with suppress(RuntimeError):  # uvloop's, for a connection that was given up while it was being made
                self.transport.writelines(pieces)
