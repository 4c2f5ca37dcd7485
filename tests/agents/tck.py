"""The agent that the official conformance kit expects behind the gateway: `python -m tests.agents.tck [PORT]`.

The kit chooses a behaviour by the start of the message id. Its 0.3 branch does not, and only needs tasks that stay
open long enough to be canceled or continued.
"""

import asyncio

from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import AgentSkill, Part

from examples.serving import Cancelable, serve

FILE = {"filename": "output.txt", "media_type": "text/plain"}

# The first prefix that matches gives the chunks of the task's one artifact.
CHUNKS = {
    "tck-artifact-text": [Part(text="Generated text content")],
    "tck-artifact-file-url": [Part(url="https://example.com/output.txt", **FILE)],
    "tck-artifact-file": [Part(raw=b"content", **FILE)],
    "tck-artifact-data": [new_data_part({"key": "value", "count": 42})],
    "tck-stream-001": [Part(text="Stream hello from TCK")],
    "tck-stream-003": [Part(text="Stream task lifecycle")],
    "tck-stream-ordering-001": [Part(text="Ordered output")],
    "tck-stream-artifact-text": [Part(text="Streamed text content")],
    "tck-stream-artifact-file": [Part(raw=b"content", **FILE)],
    "tck-stream-artifact-chunked": [Part(text="chunk-1 "), Part(text="chunk-2")],
}


class KitAgent(Cancelable):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        asked = context.message.message_id.startswith
        if asked("tck-message-response"):
            await event_queue.enqueue_event(new_text_message("Direct message response"))
            return
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if asked("tck-input-required"):
            await task.requires_input()
        elif asked("tck-reject-task"):
            await task.reject(task.new_agent_message([Part(text="rejected")]))
        elif asked(("tck-", "test-resubscribe-message-id")):
            await asyncio.sleep(0 if asked("tck-") else 4)
            chunks = next((chunks for prefix, chunks in CHUNKS.items() if asked(prefix)), [])
            for number, chunk in enumerate(chunks, 1):
                await task.add_artifact([chunk], "output", append=number > 1, last_chunk=number == len(chunks))
            await task.complete(task.new_agent_message([Part(text="Hello from TCK")]))
        else:
            await task.requires_input(task.new_agent_message([Part(text="Anything else?")]))


if __name__ == "__main__":
    skill = AgentSkill(id="tck", name="Conformance", description="Plays the kit's scenarios.", tags=["test"])
    serve(KitAgent(), "Conformance agent", skill, streaming=True, default_port=9999)
