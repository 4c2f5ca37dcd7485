"""The one table that decides every change of a task's state, whoever asks for it."""

from gateway.protocol.model import TaskState

SUBMITTED = TaskState.SUBMITTED
WORKING = TaskState.WORKING
INPUT_REQUIRED = TaskState.INPUT_REQUIRED
AUTH_REQUIRED = TaskState.AUTH_REQUIRED

TERMINAL = frozenset({TaskState.COMPLETED, TaskState.FAILED, TaskState.CANCELED, TaskState.REJECTED})
INTERRUPTED = frozenset({INPUT_REQUIRED, AUTH_REQUIRED})
SETTLED = TERMINAL | INTERRUPTED
"""The states that end a turn, and so answer a blocking send."""

TRANSITIONS: dict[TaskState, frozenset[TaskState]] = {
    SUBMITTED: SETTLED | {SUBMITTED, WORKING},
    WORKING: SETTLED | {WORKING},
    INPUT_REQUIRED: SETTLED | {WORKING},
    AUTH_REQUIRED: SETTLED | {WORKING},
    TaskState.COMPLETED: frozenset(),
    TaskState.FAILED: frozenset(),
    TaskState.CANCELED: frozenset(),
    TaskState.REJECTED: frozenset(),
}


def advance(current: TaskState, wanted: TaskState) -> TaskState:
    """The state that follows a request for `wanted`: that one if the table allows it, else the current one."""
    return wanted if wanted in TRANSITIONS[current] else current


def diagram() -> str:
    """The table as a Mermaid state diagram, for the architecture page."""
    lines = ["stateDiagram-v2", f"    [*] --> {SUBMITTED.name.lower()}"]
    for state, targets in TRANSITIONS.items():
        names = [target.name.lower() for target in TaskState if target in targets and target is not state]
        lines += [f"    {state.name.lower()} --> {name}" for name in names or ["[*]"]]
    return "\n".join(lines)
