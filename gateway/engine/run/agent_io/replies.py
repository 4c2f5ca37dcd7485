"""Reading an agent's replies: their ids, where a turn ends in them, and what belongs together."""

from msgspec.structs import replace

from gateway.protocol.errors import A2AError, Reason, as_message
from gateway.protocol.lifecycle import INPUT_REQUIRED, TERMINAL
from gateway.protocol.model import Message, Part, Role, StreamResponse, Task, TaskState, TaskStatus

_MAX_ID_BYTES = 1024  # ids are indexed, and an index entry cannot be much longer


def check_state(task: Task) -> None:
    if task.status.state is TaskState.UNSPECIFIED:
        raise A2AError(Reason.INVALID_AGENT_RESPONSE, "The agent's task has no known state")


def ids_in(response: StreamResponse) -> tuple[str, str]:
    """The agent's ids for the task and its context."""
    if response.task:
        check_state(response.task)
        ids = response.task.id, response.task.context_id
    elif holder := response.status_update or response.artifact_update or response.message:
        ids = holder.task_id, holder.context_id
    else:
        raise A2AError(Reason.INVALID_AGENT_RESPONSE, "The agent's reply is empty")
    if not all(map(_storable, ids)):
        raise A2AError(
            Reason.INVALID_AGENT_RESPONSE, f"An id from the agent holds NUL or is over {_MAX_ID_BYTES} bytes"
        )
    return ids


def _storable(agent_id: str) -> bool:
    return "\0" not in agent_id and len(agent_id.encode()) <= _MAX_ID_BYTES


def references_in(batch: list[StreamResponse]) -> list[str]:
    """The agent's ids of the tasks that its messages refer to."""
    ids: list[str] = []
    for response in batch:
        if response.artifact_update:
            continue
        holder = response.task or response.status_update
        for message in (holder.status.message, *getattr(holder, "history", ())) if holder else (response.message,):
            if message and message.reference_task_ids and message.role is not Role.USER:
                ids += filter(_storable, message.reference_task_ids)
    return ids


def status_in(response: StreamResponse) -> TaskStatus | None:
    holder = response.status_update or response.task
    return holder.status if holder else None


def end_of_turn(batch: list[StreamResponse]) -> int | None:
    """The index of the first terminal status, or of a question that nothing later takes back."""
    end = None
    for at, response in enumerate(batch):
        if holder := response.status_update or response.task:
            if holder.status.state in TERMINAL:
                return at
            end = at if holder.status.state is INPUT_REQUIRED else None
    return end


def ending_last(batch: list[StreamResponse], end: int, error: A2AError | None) -> list[StreamResponse]:
    """The same events with the turn's end last, since nothing is recorded after that.

    A failure without a reason gets the one that follows it: AG2 sends a message, and the official SDKs an error.
    """
    last, events = batch[end], batch[:end]
    status = status_in(last)
    assert status is not None
    for response in batch[end + 1 :]:
        later = status_in(response)
        said = later.message if later else response.message
        if response.task and response.task.status.state is status.state:  # a closing snapshot
            response.task.status.message = said or status.message
            last, status = response, response.task.status
        elif said and status.message is None and (later or status.state is not TaskState.COMPLETED):
            status.message = said
        elif later is None and status.state in (TaskState.COMPLETED, INPUT_REQUIRED):
            events.append(response)
    give_cause(status, error)
    return [*events, last]


def give_cause(status: TaskStatus, error: A2AError | None) -> None:
    if error and status.state is TaskState.FAILED and status.message is None:
        status.message = as_message(error)


def joined(messages: list[Message]) -> Message:
    """One reply from a stream of Messages. Text that comes in pieces under one id is one part again."""
    if len(messages) == 1:
        return messages[0]
    runs: list[list[Part]] = []
    previous = None
    for message in messages:
        for at, part in enumerate(message.parts):
            continues = not at and message.message_id == previous and runs[-1][0].text is not None
            if continues and part.text is not None:
                runs[-1].append(part)
            else:
                runs.append([part])
            previous = message.message_id
    parts = [replace(run[0], text="".join([part.text or "" for part in run])) if run[1:] else run[0] for run in runs]
    metadata = next((message.metadata for message in reversed(messages) if message.metadata), messages[0].metadata)
    return replace(messages[0], parts=parts, metadata=metadata)
