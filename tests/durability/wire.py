"""A JSON-RPC client that shows what SDKs hide: event ids, and how a stream ended."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing
from typing import Any, NamedTuple

import aiohttp

TERMINAL = ("completed", "failed", "canceled", "rejected")
CUT = (aiohttp.ClientError, ConnectionError, TimeoutError)


class RpcError(Exception):
    def __init__(self, error: dict) -> None:
        super().__init__(error["message"])
        details = error.get("data") or []
        self.reason = next((each["reason"] for each in details if "reason" in each), str(error["code"]))


class Numbered(NamedTuple):
    seq: int  # 0 for a Message that belongs to no task
    event: dict

    @property
    def state(self) -> str:
        holder = self.event.get("task") or self.event.get("statusUpdate")
        return state(holder) if holder else ""


def state(holder: dict) -> str:
    return holder["status"]["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")


def reason(task: dict) -> str:
    return "".join(part["text"] for part in task["status"].get("message", {}).get("parts", []))


def artifact_text(task: dict) -> str:
    return "".join(part["text"] for artifact in task.get("artifacts", []) for part in artifact["parts"])


def said(task: dict) -> list[str]:
    """What the agent, or the gateway for it, says in the history and the status."""
    messages = [*task.get("history", []), *filter(None, [task["status"].get("message")])]
    return ["".join(part["text"] for part in each["parts"]) for each in messages if each["role"] == "ROLE_AGENT"]


def streamed_text(events: Iterable[Numbered]) -> str:
    """Every chunk in the order that it came, so one that was sent twice shows."""
    holders = [each.event.get("task") or each.event.get("artifactUpdate", {}) for each in events]
    return "".join(artifact_text({"artifacts": [h["artifact"]]} if "artifact" in h else h) for h in holders)


def sending(text: str, *, configuration: dict | None = None, **fields: Any) -> dict:
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **fields}
    return {"message": message, "configuration": configuration or {}}


def session(read_timeout: float = 40) -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=read_timeout)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout, read_bufsize=1 << 20)


class Wire:
    """One tenant on one replica. `key` is an idempotency key, and `after` a `Last-Event-ID`."""

    def __init__(self, http: aiohttp.ClientSession, url: str, api_key: str = "") -> None:
        self._http = http
        self._url = url
        self._headers = {"A2A-Version": "1.0"} | ({"X-API-Key": api_key} if api_key else {})

    def post(self, method: str, params: dict, key: str = "", after: int | None = None) -> Any:
        headers = self._headers | ({"Idempotency-Key": key} if key else {})
        if after is not None:
            headers["Last-Event-ID"] = str(after)
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self._http.post(self._url, json=body, headers=headers)

    async def call(self, method: str, params: dict, key: str = "") -> Any:
        async with self.post(method, params, key) as response:
            return _result(await response.read())

    async def events(
        self, method: str, params: dict, key: str = "", after: int | None = None
    ) -> AsyncIterator[Numbered]:
        async with self.post(method, params, key, after) as response:
            if response.content_type != "text/event-stream":
                raise AssertionError(f"neither a stream nor an error: {_result(await response.read())}")
            fields: dict[bytes, bytes] = {}
            async for line in response.content:
                name, _, value = line.rstrip(b"\n").partition(b":")
                fields[name] = value
                if line == b"\n" and b"data" in fields:
                    result = _result(fields.pop(b"data"))
                    yield Numbered(int(fields.pop(b"id", 0)), result)

    async def send(self, text: str, key: str = "", **fields: Any) -> dict:
        return (await self.call("SendMessage", sending(text, **fields), key))["task"]

    async def start(self, text: str, webhook: dict | None = None, **fields: Any) -> dict:
        push = {"taskPushNotificationConfig": webhook} if webhook else {}
        return await self.send(text, configuration={"returnImmediately": True, **push}, **fields)

    def stream(self, text: str, **fields: Any) -> AsyncIterator[Numbered]:
        return self.events("SendStreamingMessage", sending(text, **fields))

    def subscribe(self, task_id: str, after: int | None = None) -> AsyncIterator[Numbered]:
        return self.events("SubscribeToTask", {"id": task_id}, after=after)

    async def get(self, task_id: str) -> dict:
        return await self.call("GetTask", {"id": task_id})

    async def cancel(self, task_id: str) -> dict:
        return await self.call("CancelTask", {"id": task_id})

    async def replay(self, task_id: str, after: int = 0) -> list[Numbered]:
        """The task's events, to its end."""
        return [each async for each in self.subscribe(task_id, after)]

    async def outcome(self, task_id: str) -> dict:
        """The task, once it has ended."""
        await self.replay(task_id)
        return await self.get(task_id)

    async def wait_for_state(self, task_id: str, wanted: str, timeout: float = 10) -> dict:
        """The task, once it is in this state. Fails at once if it ends in another."""
        deadline = time.monotonic() + timeout
        while state(task := await self.get(task_id)) != wanted:
            assert state(task) not in TERMINAL, f"{state(task)}, not {wanted}: {reason(task)}"
            assert time.monotonic() < deadline, f"still {state(task)}, not {wanted}"
            await asyncio.sleep(0.05)
        return task

    async def wait_for_text(self, task_id: str, text: str) -> list[Numbered]:
        async with aclosing(self.subscribe(task_id, 0)) as events:
            return await until_text(events, text)


async def until_text(events: AsyncIterator[Numbered], text: str) -> list[Numbered]:
    """Read until the chunks so far spell `text`."""
    seen: list[Numbered] = []
    while streamed_text(seen) != text:
        seen.append(await anext(events))
    return seen


def _result(body: bytes) -> Any:
    envelope = json.loads(body)
    if "error" in envelope:
        raise RpcError(envelope["error"])
    return envelope["result"]
