"""What the scripted agent does. A message's first text part is its script: steps joined by ";".

    echo              an artifact "echo" with the message's parts and metadata; so is any text that is no step
    message           a direct Message with the same parts, and no task
    refuse            ContentTypeNotSupportedError, and no task (or none changed)
    chunks N [DELAY]  N more parts "0 ", "1 ", ... of the artifact "chunks", DELAY seconds apart
    replace           the artifact "answer" as "draft", then replaced by "final"
    say TEXT          a `working` status with a message
    sleep SECONDS
    wait              keep working until canceled, or until the test releases this message
    auth              `auth-required` until the test releases this message, then resume unasked
    ask               end the turn in `input-required`; the answer is a script again
    fail, reject      end the task so

A script that runs out completes the task.
"""

import asyncio
from collections import Counter, defaultdict

from a2a.helpers import new_message, new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import Message, Part, TaskState

ENDINGS = {
    "ask": (TaskState.TASK_STATE_INPUT_REQUIRED, "Which one?"),
    "fail": (TaskState.TASK_STATE_FAILED, "It broke"),
    "reject": (TaskState.TASK_STATE_REJECTED, "Not for me"),
}


def script_of(message: Message) -> str:
    return next((part.text for part in message.parts if part.HasField("text")), "")


class ScriptedExecutor(AgentExecutor):
    def __init__(self) -> None:
        self.runs: Counter[str] = Counter()
        self.released: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        message = context.message
        self.runs[message.message_id] += 1
        if script_of(message) == "message":
            await event_queue.enqueue_event(new_message(list(message.parts), context_id=context.context_id))
            return
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        await self._play(message, task)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    async def _play(self, message: Message, task: TaskUpdater) -> None:
        def saying(text: str) -> Message:
            return task.new_agent_message([Part(text=text)])

        sent = 0
        for step in script_of(message).split(";"):
            match step.split():
                case [ending] if ending in ENDINGS:
                    state, text = ENDINGS[ending]
                    await task.update_status(state, saying(text))
                    return
                case ["chunks", count, *delay]:
                    for _ in range(int(count)):
                        await task.add_artifact([Part(text=f"{sent} ")], "chunks", append=sent > 0)
                        sent += 1
                        await asyncio.sleep(float(delay[0]) if delay else 0)
                case ["replace"]:
                    await task.add_artifact([Part(text="draft")], "answer")
                    await task.add_artifact([Part(text="final")], "answer", last_chunk=True)
                case ["say", *words]:
                    await task.start_work(saying(" ".join(words)))
                case ["sleep", seconds]:
                    await asyncio.sleep(float(seconds))
                case ["wait"]:
                    await self.released[message.message_id].wait()
                case ["auth"]:
                    await task.requires_auth(saying("Please sign in"))
                    await self.released[message.message_id].wait()
                    await task.start_work()
                case _:
                    metadata = message.metadata if message.HasField("metadata") else None
                    await task.add_artifact(list(message.parts), "echo", metadata=metadata, last_chunk=True)
        await task.complete()
