"""A cheap A2A 1.0 agent that keeps tasks in memory, and notes each message that it runs in a file that outlives it.

A message reads "COUNT DELAY STATE": add COUNT chunks, DELAY seconds apart, and then go to STATE. In place of a
state, "mute" never answers the send, "deaf" stays at work and never answers a cancel, and "stall" completes while the
send's stream stays open and silent.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

import uvloop
from aiohttp import web

from storage.embedded import tethered
from tests.agents import raw
from tests.durability.wire import state


class Work(NamedTuple):
    """The agent begins or ends its work on a message."""

    at: float  # Unix time
    begins: bool
    message_id: str


def chunks(message_id: str, count: int) -> list[str]:
    return [f"{message_id}/{n} " for n in range(count)]


def cancel_note(message_id: str) -> str:
    """What the file says when a task is canceled, by its first message."""
    return f"cancel:{message_id}"


def _ending(message: dict) -> str:
    return message["parts"][0]["text"].split()[-1]


async def _silence() -> None:
    await asyncio.sleep(600)  # longer than any client waits


class _Task:
    def __init__(self, context_id: str) -> None:
        self.id = str(uuid.uuid4())
        self.json = raw.task(self.id, "submitted", context_id, history=[], artifacts=[])
        self.followers: list[asyncio.Queue[dict]] = []
        self.work: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return state(self.json) in ("submitted", "working")

    def set(self, new_state: str) -> None:
        event = raw.status(self.id, new_state, context_id=self.json["contextId"])
        self.json["status"] = event["statusUpdate"]["status"]
        self._tell(event)

    async def run(self, message: dict) -> None:
        count, delay, ending = message["parts"][0]["text"].split()
        for text in chunks(message["messageId"], int(count)):
            await asyncio.sleep(float(delay))
            event = raw.chunk(self.id, text, context_id=self.json["contextId"], append=bool(self.json["artifacts"]))
            self.json["artifacts"] = self.json["artifacts"] or [raw.artifact()]
            self.json["artifacts"][0]["parts"].append({"text": text})
            self._tell(event)
        self.set({"deaf": "working", "stall": "completed"}.get(ending, ending))

    def _tell(self, event: dict) -> None:
        for follower in self.followers:
            follower.put_nowait(event)


class _Server:
    def __init__(self, port: int, journal: str) -> None:
        self.card = {
            "name": "Chaos agent",
            "capabilities": {"streaming": True},
            "supportedInterfaces": [
                {"url": f"http://127.0.0.1:{port}/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            ],
        }
        self.journal = os.open(journal, os.O_WRONLY | os.O_APPEND)
        self.timesheet = os.open(f"{journal}.times", os.O_WRONLY | os.O_APPEND)
        self.tasks: dict[str, _Task] = {}
        self.contexts: defaultdict[str, list[_Task]] = defaultdict(list)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method == "GET":
            return web.json_response(self.card)
        call = await request.json()
        method, params = call["method"], call["params"]

        def envelope(**member: object) -> bytes:
            return json.dumps({"jsonrpc": "2.0", "id": call["id"], **member}).encode()

        def reply(**member: object) -> web.Response:
            return web.Response(body=envelope(**member), content_type="application/json")

        if method == "ListTasks":
            found = [task.json for task in self.contexts[params.get("contextId")]]
            return reply(result={"tasks": found, "nextPageToken": "", "pageSize": 50, "totalSize": len(found)})
        message = params.get("message")
        if message and _ending(message) == "mute":
            self._note(message["messageId"])
            await _silence()
        task = self.tasks.get(message.get("taskId") if message else params["id"])
        if message and not message.get("taskId"):
            task = self._begin(message.get("contextId") or str(uuid.uuid4()))
        if task is None:
            return reply(error={"code": -32001, "message": "no such task"})
        if message:
            self._note(message["messageId"])
            task.json["history"].append(message)
            task.set("working")
            self._clock("+", message)
            task.work = asyncio.create_task(task.run(message))
            task.work.add_done_callback(lambda _: self._clock("-", message))
        if method == "CancelTask":
            first = task.json["history"][0]
            self._note(cancel_note(first["messageId"]))
            if _ending(first) == "deaf":
                await _silence()
            if not task.busy and state(task.json) != "input-required":
                return reply(error={"code": -32002, "message": "it has ended"})
            task.work.cancel()
            task.set("canceled")
        if method in ("GetTask", "CancelTask"):
            return reply(result=task.json)
        if method == "SendMessage":
            if not params.get("configuration", {}).get("returnImmediately"):
                await asyncio.wait([task.work])
            return reply(result={"task": task.json})

        events: asyncio.Queue[dict] = asyncio.Queue()
        task.followers.append(events)
        first = envelope(result={"task": task.json})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(b"data: %b\n\n" % first)
            if message and _ending(message) == "stall":
                await _silence()
            while task.busy or not events.empty():
                await response.write(b"data: %b\n\n" % envelope(result=await events.get()))
        task.followers.remove(events)
        return response

    def _note(self, line: str) -> None:
        os.write(self.journal, f"{line}\n".encode())

    def _clock(self, sign: str, message: dict) -> None:
        os.write(self.timesheet, f"{time.time()} {sign} {message['messageId']}\n".encode())

    def _begin(self, context_id: str) -> _Task:
        task = _Task(context_id)
        self.tasks[task.id] = task
        self.contexts[context_id].append(task)
        return task


class ChaosAgent:
    """The agent as a process, which can be killed and started again with an empty memory."""

    def __init__(self, directory: Path) -> None:
        from tests.harness import free_port  # it brings pytest, which the agent's own process has no use for

        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._journal = directory / f"agent-{self.port}.runs"
        self._timesheet = Path(f"{self._journal}.times")
        self._journal.touch()
        self._timesheet.touch()
        self._tether = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        command = [sys.executable, "-m", __name__, str(self.port), self._journal]
        self._process = subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE)
        self._tether.enter_context(tethered(self._process.pid, signal.SIGKILL))
        with self._process.stdout as output:
            assert output.readline() == b"ready\n"

    def kill(self) -> None:
        killed_at = time.time()
        self._process.kill()
        self._process.wait()
        last = {each.message_id: each for each in self.work()}
        with self._timesheet.open("a") as file:
            file.writelines(f"{max(killed_at, each.at)} - {each.message_id}\n" for each in last.values() if each.begins)
        self._tether.close()

    def runs(self) -> Counter[str]:
        """How often each message was run, and each `cancel_note` made, over all of this agent's lives."""
        return Counter(self._journal.read_text().split())

    def work(self) -> list[Work]:
        """In order, over all of its lives."""
        lines = map(str.split, self._timesheet.read_text().splitlines())
        return [Work(float(at), sign == "+", message_id) for at, sign, message_id in lines]


async def _serve(port: int, journal: str) -> None:
    runner = web.ServerRunner(web.Server(_Server(port, journal).handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1]), sys.argv[2]))
