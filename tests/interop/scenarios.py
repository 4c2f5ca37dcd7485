"""What each client does with each agent, and how to tell that the agent's answer reached its user."""

import asyncio
import re
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tests.harness import eventually
from tests.interop.catalog import Pair
from tests.interop.clients import Conversation
from tests.interop.shown import Shown

FILE = "AP8Q/g=="


@dataclass
class Play:
    """One scenario's conversation."""

    pair: Pair
    conversation: Conversation
    model_url: str

    async def turn(self, op: str, text: str, **fields: object) -> Shown:
        shown = await self.conversation.call(op, text, **fields)
        return await self.settled(shown.task) if shown.pending else shown  # fasta2a never blocks

    async def settled(self, task: str, seconds: float = 15) -> Shown:
        """Poll until the turn ends. Errors are tried again, since a client may hold a connection to a dead gateway."""
        pause, errors, deadline = 0.1, 0, asyncio.get_running_loop().time() + seconds
        while True:
            shown = await self.conversation.call("get", task=task)
            errors += bool(shown.error)
            if not (shown.pending or (shown.error and errors < 4)) or asyncio.get_running_loop().time() > deadline:
                return shown
            await asyncio.sleep(pause := min(pause * 2, 2))


class HeldTask:
    """A task that the agent has begun and cannot finish until it is released."""

    def __init__(self, play: Play, op: str) -> None:
        self._play, self._gate, self.shown = play, f"gate-{uuid.uuid4()}", Shown()
        self._call = asyncio.create_task(play.conversation.call(op, f"hold {self._gate}", into=self.shown))

    async def _arrivals(self) -> int:
        async with self._play.conversation.http.get(f"{self._play.model_url}/arrivals/{self._gate}") as response:
            return await response.json()

    async def begun(self) -> "HeldTask":
        with suppress(TimeoutError):  # some agents name no task until it is done
            await eventually(lambda: self.shown.task or self._call.done(), timeout=10)
            if not self.shown.error:
                await self._arrivals()
        return self

    async def release(self) -> None:
        await self._play.conversation.http.post(f"{self._play.model_url}/gates/{self._gate}")

    async def outcome(self) -> list[Shown]:
        await self.release()
        await self._call
        if not self.shown.task:
            return [self.shown]
        shown = await self._play.settled(self.shown.task, 90)
        if not shown.failed and (runs := await self._arrivals()) != 1:
            shown.error = f"The agent ran the message {runs} times"
        return [shown]

    async def cancel(self) -> Shown:
        """Only the state counts: how much of the answer came before it is a race."""
        shown = Shown(error="There is no task to cancel")
        if self.shown.task:
            shown = await self._play.conversation.call("cancel", task=self.shown.task)
            shown = shown if shown.error else await self._play.settled(self.shown.task)
        await self.release()
        self._call.cancel()
        return Shown(state=shown.state, error=shown.error)


async def one_turn(op: str, text: str, play: Play, **fields: object) -> list[Shown]:
    return [await play.turn(op, text, **fields)]


async def second_turn(play: Play) -> list[Shown]:
    first = await play.turn("send", "remember")
    return [first, await play.turn("send", "remember", context=first.context)]


async def question(op: str, play: Play) -> list[Shown]:
    """Two questions, so that a stale one would show. Strands refuses an answer in text, and takes the last as data."""
    asked = await play.turn(op, "ask")
    if not play.pair.client.answers_questions:
        return [asked]
    ids = {"task": asked.task, "context": asked.context}
    again = await play.turn(op, "ask again", **ids)
    if play.pair.agent.wants_answers_as_data and play.pair.client.framework:  # which sends only text
        return [asked, again]
    interrupt = re.search(r'"interruptId": "(.*?)"', asked.text)
    data = interrupt and {"interruptResponse": {"interruptId": interrupt[1], "response": "red"}}
    return [asked, again, await play.turn(op, "red", data=data, **ids)]


async def cancel(play: Play) -> list[Shown]:
    held = await HeldTask(play, "stream" if play.pair.agent.ignores_return_immediately else "start").begun()
    return [await held.cancel()]


async def undisturbed(op: str, play: Play) -> list[Shown]:
    return await (await HeldTask(play, op).begun()).outcome()


def says(wanted: str) -> Callable[[list[Shown]], bool]:
    """Spaces aside, since frameworks join parts each in their own way."""
    return lambda turns: not turns[-1].failed and bool(re.fullmatch(wanted, "".join(turns[-1].text.split())))


def asks_then_answers(turns: list[Shown]) -> bool:
    return "Which one?" in turns[0].text and (len(turns) < 3 or says("(turn3:)?red")(turns))


class Scenario(NamedTuple):
    play: Callable[[Play], Awaitable[list[Shown]]]
    reached: Callable[[list[Shown]], bool]
    """Whether the user got the scripted outcome."""


# In these the gateway gets SIGTERM or SIGKILL while it holds a task that was sent so. Directly, nothing is disturbed.
INTERRUPTED = {"restart": "stream", "crash": "start"}
SCENARIOS = {
    "blocking": Scenario(partial(one_turn, "send", "count"), says("onetwothree")),
    "stream": Scenario(partial(one_turn, "stream", "count"), says("onetwothree")),
    "second-turn": Scenario(second_turn, says("turn2(:remember)?")),
    "question": Scenario(partial(question, "send"), asks_then_answers),
    "streamed-question": Scenario(partial(question, "stream"), asks_then_answers),
    "error": Scenario(partial(one_turn, "send", "raise"), lambda turns: turns[0].failed),
    "streamed-error": Scenario(partial(one_turn, "stream", "raise"), lambda turns: turns[0].failed),
    "file": Scenario(partial(one_turn, "send", "show", file=FILE), says(f"{FILE}(<file{FILE}>)?")),
    "cancel": Scenario(cancel, lambda turns: turns[0].state == "canceled"),
    **{name: Scenario(partial(undisturbed, op), says("onetwothree")) for name, op in INTERRUPTED.items()},
}
