"""A webhook receiver on loopback."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, Self

from aiohttp import web

from tests.durability.wire import Numbered
from tests.harness import eventually, free_port


class Notification(NamedTuple):
    headers: Mapping[str, str]
    body: bytes
    query: str
    status: int
    time: float

    @property
    def numbered(self) -> Numbered:
        return Numbered(int(self.headers["A2A-Event-Id"]), json.loads(self.body))


class Receiver:
    """Each name is a webhook of its own. It answers with `statuses[name]`, or 200; with 0 it never answers."""

    def __init__(self) -> None:
        self.port = free_port()
        self.attempts: defaultdict[str, list[Notification]] = defaultdict(list)
        self.statuses: dict[str, int] = {}
        self.retry_after: dict[str, str] = {}
        self.waiting = 0  # unanswered requests whose sender has not hung up

    async def __aenter__(self) -> Self:
        self._runner = web.ServerRunner(web.Server(self._take, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def url(self, name: str) -> str:
        return f"http://127.0.0.1:{self.port}/{name}"

    def accepted(self, name: str) -> list[Notification]:
        return [each for each in self.attempts[name] if each.status == 200]

    def events(self, name: str) -> list[Numbered]:
        """What was accepted, in order of first arrival, without the repeats."""
        return list({each.headers["webhook-id"]: each.numbered for each in self.accepted(name)}.values())

    async def until(self, name: str, state: str = "completed") -> list[Numbered]:
        await eventually(lambda: any(each.state == state for each in self.events(name)))
        return self.events(name)

    async def _take(self, request: web.BaseRequest) -> web.Response:
        name = request.path[1:]
        status = self.statuses.get(name, 200)
        query = request.raw_path.partition("?")[2]
        self.attempts[name].append(Notification(request.headers, await request.read(), query, status, time.time()))
        if not status:
            self.waiting += 1
            try:
                await asyncio.Event().wait()
            finally:
                self.waiting -= 1
        headers = {"Location": "/redirected", "Set-Cookie": "a=b"}
        if name in self.retry_after:
            headers["Retry-After"] = self.retry_after[name]
        return web.Response(status=status, text="ok", headers=headers)
