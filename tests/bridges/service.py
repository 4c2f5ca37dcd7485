"""An HTTP service whose every reply the test writes, and the chunks of OpenAI's chat completions reference."""

import asyncio
import json
from typing import Any, Self

from aiohttp import web

from tests.harness import eventually, free_port

DONE = b"data: [DONE]\n\n"


def chunk(content: str | None = None, finish: str | None = None, **delta: Any) -> bytes:
    delta |= {} if content is None else {"content": content}
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1700000000, "model": "tiny"}
    return b"data: %b\n\n" % json.dumps(head | {"choices": [choice]}).encode()


def completion(*tokens: str, finish: str = "stop") -> bytes:
    return b"".join([chunk("", role="assistant", refusal=None), *map(chunk, tokens), chunk(finish=finish), DONE])


class Exchange:
    """One request, held open until `respond`, `end` or `drop`."""

    def __init__(self, request: web.Request, body: bytes) -> None:
        self.path, self.headers, self.body = request.path_qs, request.headers, body
        self.response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        self.done = asyncio.Event()
        self._request, self._transport = request, request.transport

    @property
    def messages(self) -> list[tuple[str, str]]:
        return [(said["role"], said["content"]) for said in json.loads(self.body)["messages"]]

    def respond(self, body: bytes, content_type: str = "text/event-stream", status: int = 200, **headers: str) -> None:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.response = web.Response(body=body, status=status, headers={"content-type": content_type, **headers})
        self.done.set()

    async def write(self, data: bytes) -> None:
        await self.response.prepare(self._request)
        await self.response.write(data)

    def end(self) -> None:
        self.done.set()

    def drop(self) -> None:
        self._transport.close()
        self.done.set()

    async def hung_up(self) -> None:
        await eventually(self._transport.is_closing)


class Service:
    """Runs on the tests' event loop."""

    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.waiting: asyncio.Queue[Exchange] = asyncio.Queue()

    async def __aenter__(self) -> Self:
        self._runner = web.ServerRunner(web.Server(self._take, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def next(self) -> Exchange:
        return await asyncio.wait_for(self.waiting.get(), 30)

    async def answering(self, call: Any, *reply: Any, **options: Any) -> tuple[Any, Exchange]:
        """Await `call` while giving the one request that it causes this reply."""
        calling = asyncio.ensure_future(call)
        exchange = await self.next()
        exchange.respond(*reply, **options)
        return await calling, exchange

    async def _take(self, request: web.Request) -> web.StreamResponse:
        exchange = Exchange(request, await request.content.read())
        self.waiting.put_nowait(exchange)
        await exchange.done.wait()
        return exchange.response
