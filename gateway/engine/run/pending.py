"""The commands that wait at a run for their answers."""

import asyncio
from typing import NamedTuple

from gateway.engine.subscriptions import Subscription
from gateway.protocol.commands import Answer, Command
from gateway.protocol.events import TaskView


class Outcome(NamedTuple):
    answer: Answer
    view: TaskView | None = None  # the task as the command left it, if it was answered in this process


class PendingCommand:
    """Its outcome is None if this process turns out not to own the run."""

    __slots__ = ("command", "outcome", "recorded", "subscription")

    def __init__(self, command: Command, subscription: Subscription | None = None) -> None:
        self.command = command
        self.subscription = subscription  # its sender's
        self.outcome: asyncio.Future[Outcome | None] = asyncio.get_running_loop().create_future()
        self.recorded = False  # a write that makes it the run's turn has been submitted

    def resolve(self, outcome: Outcome | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)
