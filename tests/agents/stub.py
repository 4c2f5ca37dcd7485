"""A `RawAgent` that keeps tasks, and answers for them however it is called: streamed, blocking or polled.

A test says what a task does, and need not know which calls the gateway chooses.
"""

import copy
import threading
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

from tests.agents import raw
from tests.agents.raw import RawAgent, RawCall
from tests.durability.wire import TERMINAL, state
from tests.harness import eventually


def is_streamed(call: RawCall) -> bool:
    return call.method == "SendStreamingMessage"


def is_blocking(call: RawCall) -> bool:
    return call.method == "SendMessage" and not call.params.get("configuration", {}).get("returnImmediately")


def text_of(message: dict) -> str:
    return "".join(part["text"] for part in message["parts"])


class StubTask:
    """As in the Python SDK, a status's message moves to the history when the next status comes."""

    def __init__(self, stored: dict) -> None:
        self.json = stored
        self.id, self.context_id = stored["id"], stored["contextId"]
        self.lock = threading.RLock()
        self.streams: list[RawCall] = []
        self.blocked: list[RawCall] = []

    @property
    def state(self) -> str:
        return state(self.json)

    @property
    def busy(self) -> bool:
        return self.state in ("submitted", "working")

    def view(self) -> dict:
        """The task as a reply shows it."""
        with self.lock:
            return copy.deepcopy(self.json)

    def take(self, message: dict) -> None:
        with self.lock:
            self.store_status("working")
            self.json["history"].append(message)

    def store_status(self, new_state: str, text: str = "") -> dict:
        """Change the status and tell nobody. Returns the event."""
        event = raw.status(self.id, new_state, text, self.context_id)
        status = event["statusUpdate"]["status"]
        status["timestamp"] = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        with self.lock:
            if earlier := self.json["status"].get("message"):
                self.json["history"].append(earlier)
            self.json["status"] = status
        return event

    def set(self, new_state: str, text: str = "") -> None:
        with self.lock:
            self.tell(self.store_status(new_state, text))
            if not self.busy:
                self.end_calls()

    def add(self, text: str, artifact_id: str = "a") -> None:
        """Add a chunk to an artifact."""
        with self.lock:
            known = [each for each in self.json["artifacts"] if each["artifactId"] == artifact_id]
            if known:
                known[0]["parts"].append({"text": text})
            else:
                self.json["artifacts"].append(raw.artifact(text, artifact_id=artifact_id))
            self.tell(raw.chunk(self.id, text, artifact_id, self.context_id, append=bool(known)))

    def tell(self, event: dict) -> None:
        with self.lock:
            for call in self.streams:
                call.event(event)

    def answer(self, call: RawCall) -> None:
        """Answer a send in the way that it asks for."""
        if is_streamed(call):
            self.stream_to(call)
        elif is_blocking(call):
            self.blocked.append(call)
        else:
            call.reply({"task": self.view()})

    def stream_to(self, call: RawCall) -> None:
        with self.lock:
            call.event({"task": self.view()})
            self.streams.append(call)

    def end_calls(self) -> None:
        with self.lock:
            for call in self.streams:
                call.end()
            for call in self.blocked:
                call.reply({"task": self.view()})
            self.streams, self.blocked = [], []

    def cut(self) -> int:
        """Break the open calls off, as a proxy would. Returns how many there were."""
        with self.lock:
            calls, self.streams, self.blocked = self.streams + self.blocked, [], []
        for call in calls:
            call.drop()
        return len(calls)


def _stay_at_work(task: StubTask, text: str) -> None:
    pass


class StubAgent(RawAgent):
    """`work(task, text)` runs on a thread for each message. By default it does nothing, and the test moves the task."""

    task_type = StubTask

    def reset(self) -> None:
        super().reset()
        self.kept: dict[str, StubTask] = {}
        self.work: Callable[[StubTask, str], None] = _stay_at_work
        self.answers = {name: getattr(self, name) for name in ("send", "get", "subscribe", "cancel")}
        self.answers["list"] = self.list_tasks

    def hold(self, operation: str) -> None:
        """Leave these calls unanswered, for `next`."""
        del self.answers[operation]

    def messages(self) -> list[dict]:
        return [call.params["message"] for call in self.calls if call.operation == "send"]

    def texts(self) -> list[str]:
        return [text_of(message) for message in self.messages()]

    def calls_about(self, task: StubTask, *operations: str) -> list[RawCall]:
        return [call for call in self.calls if call.operation in operations and call.params.get("id") == task.id]

    async def task_with(self, text: str) -> StubTask:
        """The task that has taken up the message with this text."""

        def find() -> StubTask | None:
            return next((t for t in list(self.kept.values()) if text in map(text_of, t.json["history"])), None)

        return await eventually(find, 20)

    def new_id(self) -> str:
        return str(uuid.uuid4())

    def task_for(self, call: RawCall) -> StubTask | None:
        """The task that a send begins or goes on with. If there is none, the call is refused."""
        message = call.params["message"]
        if message.get("taskId"):
            return self._find(call, message["taskId"])
        context_id = message.get("contextId") or str(uuid.uuid4())
        task = self.task_type(raw.task(self.new_id(), "submitted", context_id, history=[], artifacts=[]))
        self.kept[task.id] = task
        return task

    def send(self, call: RawCall) -> None:
        if task := self.task_for(call):
            with task.lock:
                task.take(call.params["message"])
                task.answer(call)
            self.work(task, text_of(call.params["message"]))

    def get(self, call: RawCall) -> None:
        if task := self._find(call, call.params["id"]):
            call.reply(task.view())

    def subscribe(self, call: RawCall) -> None:
        if task := self._find(call, call.params["id"]):
            with task.lock:
                if task.state in TERMINAL:
                    call.error(-32004, "the task has ended")
                else:
                    task.stream_to(call)

    def cancel(self, call: RawCall) -> None:
        if task := self._find(call, call.params["id"]):
            if task.state in TERMINAL:
                call.error(-32002, "the task has ended")
            else:
                task.set("canceled")
                call.reply(task.view())

    def list_tasks(self, call: RawCall) -> None:
        found = [task.view() for task in list(self.kept.values()) if task.context_id == call.params.get("contextId")]
        call.reply({"tasks": found, "nextPageToken": "", "pageSize": 50, "totalSize": len(found)})

    def _find(self, call: RawCall, task_id: str) -> StubTask | None:
        if not (task := self.kept.get(task_id)):
            call.error(-32001, "no such task")
        return task
