"""The client commands' exit statuses."""

from enum import IntEnum

from gateway.protocol.lifecycle import INTERRUPTED, TERMINAL
from gateway.protocol.model import TaskState


class Exit(IntEnum):
    OK = 0
    REFUSED = 1
    USAGE = 2
    WAITING = 3
    UNSUCCESSFUL = 4
    UNAVAILABLE = 5

    @classmethod
    def after(cls, state: TaskState) -> "Exit":
        if state in INTERRUPTED:
            return cls.WAITING
        return cls.UNSUCCESSFUL if state in TERMINAL and state is not TaskState.COMPLETED else cls.OK
