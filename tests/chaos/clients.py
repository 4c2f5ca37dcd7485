"""Clients that behave as the docs advise, and keep a record of all that they were told."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TypeVar

from tests.durability.wire import CUT, TERMINAL, Numbered, RpcError, Wire, sending, state

T = TypeVar("T")

TENANTS = ("one", "two")
LIMITED = "two"  # the one with a `concurrency`
TIMEOUT = 2  # seconds, for each of the settings below
# The jobs that only a timeout can end have a tenant of their own at each agent, with these settings.
TIMED = {
    "mute": {"call_timeout": TIMEOUT},
    "deaf": {"call_timeout": TIMEOUT},
    "overrun": {"timeouts": {"run": TIMEOUT}},
    "abandoned": {"timeouts": {"input": TIMEOUT}},
}
_ORDINARY = ("blocking", "stream", "stream", "immediate", "two turns", "cancel")
KINDS = _ORDINARY * 4 + tuple(TIMED)
# A stalled stream takes 30 s to notice, so only the long run has them.
LONG_RUN_KINDS = _ORDINARY * 16 + (*TIMED, "stall")
_ENDINGS = {
    "two turns": "input-required",
    "abandoned": "input-required",
    "overrun": "working",
    "mute": "mute",
    "deaf": "deaf",
    "stall": "stall",
}
_CANCELING = ("cancel", "mute", "deaf")
PATIENCE = 120  # seconds after which a job counts as stuck


@dataclass
class Job:
    """One task: what is asked for, and then what its client saw."""

    name: str
    tenant: str
    kind: str
    chunks: int
    delay: float
    webhook: bool
    own_context: bool

    began: float = 0
    ended: float = 0
    sent: list[str] = field(default_factory=list)  # message ids
    task_ids: set[str] = field(default_factory=set)
    streamed: list[Numbered] = field(default_factory=list)
    told: dict | None = None  # the task, as a reply showed it once it had ended
    refusal: str = ""
    retries: int = 0
    resumes: int = 0
    problem: str = ""

    final: dict | None = None  # these two are read after the faults are over
    replay: list[Numbered] = field(default_factory=list)

    @property
    def route(self) -> str:
        """The name that the gateway has for the job's agent."""
        return f"{self.tenant}-{self.kind}" if self.kind in TIMED else self.tenant


def plan(rng: random.Random, count: int, prefix: str, kinds: Sequence[str] = KINDS, longest: float = 5) -> list[Job]:
    """Most tasks are short. One in ten runs for up to `longest` seconds, so as to outlast a takeover."""
    return [
        Job(
            f"{prefix}-{n}",
            rng.choice(TENANTS),
            rng.choice(kinds),
            *(
                (rng.randint(4, 10), longest / 10)
                if rng.random() < 0.1
                else (rng.randint(1, 8), rng.choice([0, 0.02, 0.05]))
            ),
            webhook=rng.random() < 0.3,
            own_context=rng.random() < 0.5,
        )
        for n in range(count)
    ]


class Client:
    """Every request goes to a replica picked at random, as behind a load balancer with no health checks."""

    def __init__(self, job: Job, replicas: Sequence[Wire], webhook_url: str) -> None:
        self._job = job
        self._replicas = replicas
        self._webhook_url = webhook_url
        self._rng = random.Random(job.name)

    async def run(self) -> None:
        job = self._job
        job.began = time.monotonic()
        try:
            async with asyncio.timeout(PATIENCE):
                await self._converse()
        except TimeoutError:
            job.problem = f"stuck for {PATIENCE} s"
        except RpcError as error:
            job.problem = f"refused with {error.reason}: {error}"
        job.ended = time.monotonic()

    async def read_back(self) -> None:
        job = self._job
        for task_id in job.task_ids:
            try:
                job.final = await self._retrying(lambda wire, task_id=task_id: wire.get(task_id))
                if state(job.final) in TERMINAL:
                    job.replay = await self._retrying(lambda wire, task_id=task_id: wire.replay(task_id))
            except RpcError as error:
                job.problem = f"unreadable afterwards, with {error.reason}: {error}"

    async def _converse(self) -> None:
        job = self._job
        configuration = {"returnImmediately": job.kind in ("immediate", *_CANCELING)}
        if job.webhook:
            configuration["taskPushNotificationConfig"] = {"url": self._webhook_url}
        fields = {"configuration": configuration} | ({"contextId": job.name} if job.own_context else {})
        request = self._request(_ENDINGS.get(job.kind, "completed"), **fields)
        if job.kind in ("stream", "stall"):
            await self._retrying(lambda wire: self._follow(wire, request))
            return
        task = await self._send(request)
        cancel = job.kind in _CANCELING
        if state(task) == "input-required" and job.kind == "two turns":
            try:
                task = await self._send(self._request("completed", taskId=task["id"]))
            except RpcError as error:
                job.refusal, cancel = f"{error.reason}: {error}", True
        if cancel:
            await asyncio.sleep(self._rng.uniform(0, 1.5 * job.chunks * job.delay))
            await self._cancel(task["id"])
        if state(task) in TERMINAL:
            job.told = task
        else:
            await self._retrying(lambda wire: self._follow(wire, None))

    def _request(self, ending: str, **fields: object) -> dict:
        job = self._job
        job.sent.append(f"{job.name}.{len(job.sent)}")
        return sending(f"{job.chunks} {job.delay} {ending}", messageId=job.sent[-1], **fields)

    async def _send(self, request: dict) -> dict:
        reply = await self._retrying(lambda wire: wire.call("SendMessage", request, key=self._job.sent[-1]))
        self._job.task_ids.add(reply["task"]["id"])
        return reply["task"]

    async def _cancel(self, task_id: str) -> None:
        try:
            task = await self._retrying(lambda wire: wire.cancel(task_id))
        except RpcError as error:
            if error.reason != "TASK_NOT_CANCELABLE":
                raise
        else:
            self._job.told = task if state(task) in TERMINAL else None

    async def _follow(self, wire: Wire, request: dict | None) -> None:
        job, seen = self._job, self._job.streamed
        if job.task_ids:
            [task_id] = job.task_ids
            events = wire.subscribe(task_id, seen[-1].seq if seen else 0)
        else:
            events = wire.events("SendStreamingMessage", request, key=job.sent[-1])
        resumed = bool(seen)
        async with aclosing(events):
            async for each in events:
                if not seen:
                    job.task_ids.add(each.event["task"]["id"])
                job.resumes, resumed = job.resumes + resumed, False
                seen.append(each)
                if each.state in TERMINAL:
                    return
        raise ConnectionError("the stream ended before the task did")

    async def _retrying(self, attempt: Callable[[Wire], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt(self._rng.choice(self._replicas))
            except RpcError as error:
                if error.reason != "UNAVAILABLE":
                    raise
            except CUT:
                pass
            self._job.retries += 1
            await asyncio.sleep(self._rng.uniform(0.02, 0.3))
