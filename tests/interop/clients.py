"""Drives a peer's client, which is a small HTTP server, so that one process makes all of that client's calls.

A call is a POST of the fields of `Conversation.call`. Its `op` is `send`, `start` (a send that does not wait),
`stream`, `get`, `cancel` or `subscribe`. The reply has a line of JSON for each thing that the client hands its user:

- from an SDK, a task, message or event, in the SDK's own JSON;
- from a framework, `{"text": ..., "state": ...}`;
- from either, `{"error": ...}`.
"""

import json
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import aiohttp

from tests.interop.shown import NO_RESULT, Shown


@dataclass
class Conversation:
    http: aiohttp.ClientSession
    client_url: str
    target: dict[str, str]
    """The `url`, `card_path`, `binding` and `key` that the client uses."""
    name: str = field(default_factory=lambda: str(uuid.uuid4()))

    async def lines(self, op: str, text: str = "", **fields: object) -> AsyncIterator[dict]:
        call = {"op": op, "text": text, "conversation": self.name, **dict.fromkeys(["data", "file", "task", "context"])}
        try:
            async with self.http.post(self.client_url, json=self.target | call | fields) as response:
                async for line in response.content:
                    yield json.loads(line)
        except TimeoutError:
            yield {"error": NO_RESULT}

    async def call(self, op: str, text: str = "", *, into: Shown | None = None, **fields: object) -> Shown:
        shown = into or Shown()
        async for line in self.lines(op, text, **fields):
            shown.add(line)
        return shown
