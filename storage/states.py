"""Task states as the `tasks.state` column holds them: the protocol's own enum numbers."""

from gateway.protocol.model import TaskState

STATES = {
    1: TaskState.SUBMITTED,
    2: TaskState.WORKING,
    3: TaskState.COMPLETED,
    4: TaskState.FAILED,
    5: TaskState.CANCELED,
    6: TaskState.INPUT_REQUIRED,
    7: TaskState.REJECTED,
    8: TaskState.AUTH_REQUIRED,
}
NUMBERS = {state: number for number, state in STATES.items()}
