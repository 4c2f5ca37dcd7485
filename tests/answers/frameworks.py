"""Stubs that answer as real frameworks do, for each way of calling them."""

import itertools
import threading
import time
import uuid
from contextlib import suppress

from tests.agents import raw
from tests.agents.raw import RawCall
from tests.agents.stub import StubAgent, StubTask, is_streamed, text_of

TOKENS = ["The ", "answer ", "is ", "nine", "."]
ANSWER = "".join(TOKENS)
CAUSE = "ledger is locked"
_THINKING = 0.05  # seconds, so that a non-blocking send is answered before the work is done


class AgentFramework(StubAgent):
    """Microsoft's default executor gives the answer as a progress report, and completes with nothing."""

    def reset(self) -> None:
        super().reset()
        self.work = self._work

    def _work(self, task: StubTask, text: str) -> None:
        time.sleep(_THINKING)
        task.set("working", ANSWER)
        task.set("completed")


class MessageStream(StubAgent):
    """Makes no task. It streams a Message for each token, all with one id; a plain send gets them as one."""

    def send(self, call: RawCall) -> None:
        if not is_streamed(call):
            call.reply({"message": raw.agent_message(ANSWER, messageId="m")})
            return
        for token in TOKENS:
            call.event({"message": raw.agent_message(token, messageId="m")})
            time.sleep(0.02)
        call.end()


class RaisingExecutor(StubAgent):
    """When an executor raises, the Python SDK tells the open calls why, and stores a bare `failed`."""

    def reset(self) -> None:
        super().reset()
        self.work = self._work

    def _work(self, task: StubTask, text: str) -> None:
        time.sleep(_THINKING)
        with task.lock:
            task.store_status("failed")
            for call in task.streams + task.blocked:
                call.error(-32603, CAUSE)


class Ag2(StubAgent):
    """Gives its reason in an event after `failed`, which only a stream carries. A message is the pause between them."""

    def reset(self) -> None:
        super().reset()
        self.work = self._work

    def _work(self, task: StubTask, text: str) -> None:
        time.sleep(_THINKING)
        task.tell(task.store_status("failed"))
        time.sleep(float(text))
        task.tell(raw.status(task.id, "failed", CAUSE, task.context_id))
        task.end_calls()


class Mastra(StubAgent):
    """Stores a part for each token if the send was streamed, and one part if not. Closing that stream aborts the task.

    It stops after the first token until `go_on` is set.
    """

    def reset(self) -> None:
        super().reset()
        self.go_on = threading.Event()

    def send(self, call: RawCall) -> None:
        task = self.task_for(call)
        artifact_id = f"{task.id}:response{':text' if is_streamed(call) else ''}"
        with task.lock:
            task.take(call.params["message"])
            task.store_status("working", "Generating response...")
            task.answer(call)
        if is_streamed(call):
            threading.Thread(target=self._abort_on_hang_up, args=[call, task], daemon=True).start()
            task.add(TOKENS[0], artifact_id)
        self.go_on.wait(30)
        with task.lock:
            if task.busy:
                for text in TOKENS[1:] if is_streamed(call) else [ANSWER]:
                    task.add(text, artifact_id)
                del task.json["status"]["message"]
                task.set("completed")

    def _abort_on_hang_up(self, call: RawCall, task: StubTask) -> None:
        with suppress(OSError):
            call.wait_for_hang_up(60)
            with task.lock:
                if task.busy:
                    task.set("canceled", "The request was aborted")


class _LangGraphTask(StubTask):
    def answer(self, call: RawCall) -> None:
        self.json["artifacts"] = []
        if is_streamed(call):
            self.stream_to(call)
        else:
            self.blocked.append(call)


class LangGraph(StubAgent):
    """Each turn's reply has one new artifact, a question or the answer, and GetTask has none.

    A plain send always blocks, and there are no subscriptions.
    """

    task_type = _LangGraphTask
    TURNS = (("First question?", "input-required"), ("Second question?", "input-required"), (ANSWER, "completed"))

    def reset(self) -> None:
        super().reset()
        self.work = self._work

    def _work(self, task: StubTask, text: str) -> None:
        output, ending = self.TURNS[len(task.json["history"]) - 1]
        task.add(output, str(uuid.uuid4()))
        task.set(ending)
        task.json["artifacts"] = []

    def subscribe(self, call: RawCall) -> None:
        call.error(-32601, "no such method")


class CrewAi(StubAgent):
    """Says nothing until it is done, and then one completed Task with the answer in its history and its artifact."""

    def send(self, call: RawCall) -> None:
        task = self.task_for(call)
        task.take(call.params["message"])
        task.json["history"].append(raw.agent_message(ANSWER, messageId="m"))
        task.add(ANSWER)
        task.set("completed")
        if is_streamed(call):
            call.event({"task": task.view()})
            call.end()
        else:
            call.reply({"task": task.view()})


class _RenamingTask(StubTask):
    def view(self) -> dict:
        task = super().view()
        return task | {"artifacts": [each | {"artifactId": str(uuid.uuid4())} for each in task["artifacts"]]}


class Renaming(StubAgent):
    """Does not stream, and builds each reply afresh, with new ids for the artifacts."""

    task_type = _RenamingTask

    def __init__(self) -> None:
        super().__init__(streaming=False)


class Workers(StubAgent):
    """Four workers that do not stream, each with its own tasks, take the requests to one address in turn."""

    def __init__(self) -> None:
        super().__init__(streaming=False)

    def reset(self) -> None:
        super().reset()
        self._workers, self._holders = itertools.cycle(range(4)), {}

    def send(self, call: RawCall) -> None:
        task = self.task_for(call)
        self._holders[task.id] = next(self._workers)
        task.take(call.params["message"])
        task.answer(call)
        time.sleep(0.3)
        task.add(text_of(call.params["message"]))
        task.set("completed")

    def get(self, call: RawCall) -> None:
        if next(self._workers) == self._holders.get(call.params["id"]):
            super().get(call)
        else:
            call.error(-32001, "no such task")
