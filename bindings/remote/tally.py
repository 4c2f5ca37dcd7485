"""What this process has sent to one endpoint, and how that has gone. It outlives a reload."""

import time
from collections import deque

from gateway.protocol.model import StreamResponse, TaskState

FAILURES_IN_A_ROW = 5  # after which an endpoint is failing
FIRST_PAUSE = 10.0  # seconds before a failing endpoint is tried again. It doubles with each try
_LONGEST_PAUSE = 300.0
_GOOD_ENDINGS = (TaskState.COMPLETED, TaskState.INPUT_REQUIRED)


class Tally:
    def __init__(self) -> None:
        self.busy = 0  # sends and subscriptions that are open
        self.sends = 0
        self.failures = 0
        self.rests_until = 0.0  # monotonic, as is the time below
        self._next_try = self._pause = 0.0
        self._in_a_row = 0
        self._counted: deque[str] = deque(maxlen=32)  # a task's end is often seen twice: streamed, and then fetched

    @property
    def failing(self) -> bool:
        return self._in_a_row >= FAILURES_IN_A_ROW

    @property
    def left_out(self) -> bool:
        return self.failing and time.monotonic() < self._next_try

    def sending(self) -> None:
        self.sends += 1
        if self.failing and not self.left_out:
            self._pause_for(min(2 * self._pause, _LONGEST_PAUSE))

    def saw(self, event: StreamResponse) -> None:
        """Note an event that is not a chunk."""
        if event.task:
            task_id, state = event.task.id, event.task.status.state
        elif event.status_update:
            task_id, state = event.status_update.task_id, event.status_update.status.state
        else:
            return
        if state in _GOOD_ENDINGS:
            self.succeeded()
        elif state is TaskState.FAILED and not (task_id and task_id in self._counted):
            self._counted.append(task_id)
            self.failed()

    def succeeded(self) -> None:
        self._in_a_row = 0

    def failed(self) -> None:
        self.failures += 1
        self._in_a_row += 1
        if self._in_a_row == FAILURES_IN_A_ROW:
            self._pause_for(FIRST_PAUSE)

    def _pause_for(self, seconds: float) -> None:
        self._pause, self._next_try = seconds, time.monotonic() + seconds
