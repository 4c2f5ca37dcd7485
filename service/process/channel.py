"""Calls in both directions between the supervisor and a worker, over a socket pair that nobody else holds."""

import asyncio
import itertools
import logging
import pickle
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self

from service.errors import StartError

log = logging.getLogger(__name__)

Handlers = Mapping[str, Callable[..., Awaitable[Any]]]


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handlers: Handlers) -> None:
        self._reader = reader
        self._writer = writer
        self._handlers = handlers
        self._numbers = itertools.count()
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self.open = asyncio.create_task(self._listen())  # ends when the other process does

    @classmethod
    async def over(cls, end: socket.socket, handlers: Handlers) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end), handlers)

    async def ask(self, name: str, *arguments: object) -> Any:
        """Raises `StartError` if the handler failed, and `ConnectionError` if the other process is gone."""
        if self.open.done():
            raise ConnectionResetError
        number = next(self._numbers)
        answer = self._asked[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(number, name, arguments)
            return await answer
        finally:
            del self._asked[number]

    def _send(self, number: int, name: str, payload: object) -> None:
        if not self._writer.is_closing():
            message = pickle.dumps((number, name, payload))
            self._writer.write(len(message).to_bytes(4) + message)

    async def _listen(self) -> None:
        try:
            while True:
                size = int.from_bytes(await self._reader.readexactly(4))
                number, name, payload = pickle.loads(await self._reader.readexactly(size))
                if name in self._handlers:
                    task = asyncio.create_task(self._answer(number, name, payload))
                    self._answering.add(task)
                    task.add_done_callback(self._answering.discard)
                elif (answer := self._asked.get(number)) and not answer.done():
                    answer.set_exception(StartError(payload)) if name == "failed" else answer.set_result(payload)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            self._writer.close()
            for answer in self._asked.values():
                if not answer.done():
                    answer.set_exception(ConnectionResetError())

    async def _answer(self, number: int, name: str, arguments: tuple[object, ...]) -> None:
        try:
            self._send(number, "done", await self._handlers[name](*arguments))
        except Exception as error:
            if not isinstance(error, StartError):
                log.exception("The %s call from the other process failed", name)
            self._send(number, "failed", str(error))
