"""What the agents that do not speak A2A have in common: a task is one POST, and lasts as long as that does."""

import asyncio
import time
from abc import ABC, abstractmethod
from contextlib import aclosing
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from bindings.bridges.health import Health
from bindings.bridges.settings import BridgeSettings
from bindings.http.response import Response
from bindings.limits import WireLimits
from bindings.refusals import reason_of_status, refusal
from bindings.remote.dialer import Dialer
from bindings.remote.endpoint import EndpointStatus
from bindings.remote.hooks import Hooks
from bindings.remote.ledger import Ledger
from bindings.remote.tally import Tally
from gateway.ports.agent import Agent, AgentCallContext, Replies
from gateway.protocol.errors import A2AError, OutcomeUnknownError, Reason, UnreachableError
from gateway.protocol.model import (
    Artifact,
    Message,
    Part,
    Role,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from gateway.protocol.operations import Operation

_PROMPT = 0.05  # seconds within which a reply is committed together with the task's start
_MAX_ERROR_BYTES = 1 << 16


class Post:
    """A request's body, and whether it has left."""

    def __init__(self, content: bytes, content_type: str, accept: str) -> None:
        self.content = content
        self.headers = {"content-type": content_type, "accept": accept}
        self.sent = False

    def on_sent(self) -> None:
        self.sent = True


class Bridge(ABC):
    """Implements `Agent`. A subclass says what to post, and what the reply means."""

    keeps_tasks = False

    def __init__(self, name: str, settings: BridgeSettings, limits: WireLimits, hooks: Hooks) -> None:
        self.card = settings.agent_card(name)
        self._protocol, self._url, self._limits = settings.protocol, settings.endpoint, limits
        self._dialer = Dialer(name, settings.connection, limits, hooks)
        # A 429 fails the task, like any other failing status.
        self._dialer.http = self._dialer.http_client(reads_refusals=True)
        self._health = Health(name, self._url, hooks)
        self._tally = Tally()

    @abstractmethod
    async def _post_for(self, call: AgentCallContext, message: Message) -> Post:
        """Raises `A2AError` for a message that the service cannot take."""

    @abstractmethod
    def _events(self, response: Response) -> Replies:
        """The updates that a successful response stands for, up to a final state. An `A2AError` fails the task."""

    async def start(self, ledger: Ledger | None = None) -> None:
        self._health.watch()

    def retire(self, successor: Agent | None) -> None:
        self._health.close()

    async def close(self) -> None:
        self._health.close()
        await self._dialer.close()

    def status(self) -> list[EndpointStatus]:
        health, tally = self._health, self._tally
        status = EndpointStatus(health.address, not health.problem, self._protocol, "", health.problem, tally.busy)
        return [replace(status, sends=tally.sends, failures=tally.failures)]

    async def probe(self) -> list[EndpointStatus]:
        await self._health.probe()
        return self.status()

    def choose(self) -> str:
        return ""

    def endpoints(self) -> list[str]:
        return [""]

    async def is_gone(self, endpoint: str) -> bool:
        return False

    def is_up(self, endpoint: str) -> bool:
        return not self._health.problem

    async def reach(self, endpoint: str) -> None:
        if self._health.problem and not await self._health.probe():
            raise UnreachableError(self._health.problem)

    async def send(self, call: AgentCallContext, request: SendMessageRequest, *, stream: bool) -> Replies:
        post = await self._post_for(call, request.message)
        # Once the context has a name, later messages carry it. So one without a name has no earlier turns to look up.
        context_id = request.message.context_id or call.context_id
        opening = [StreamResponse(task=Task(id="", context_id=context_id, status=TaskStatus(state=TaskState.WORKING)))]
        headers: dict[str, str] = {}
        asking = asyncio.create_task(self._ask(call, post, headers))
        self._tally.sending()
        self._tally.busy += 1
        done = False
        try:
            # Until the request has left, the task must not begin: the message can still wait for the service's return.
            while not (asking.done() or post.sent):
                await asyncio.wait([asking], timeout=_PROMPT)
            if not asking.done():
                yield opening
                opening = []
            response = await asking
            if opening and not response.complete:
                yield opening
                opening = []
            if response.status >= 300:
                raise await _failure(response)
            async with aclosing(self._events(response)) as batches:
                async for batch in batches:
                    done = (last := batch[-1].status_update) is not None and last.status.state is TaskState.COMPLETED
                    yield opening + batch
                    opening = []
        except A2AError as error:
            self._tally.failed()
            yield [*opening, ending(TaskState.FAILED, self._dialer.scrubbed(error.message, headers))]
        finally:
            self._tally.busy -= 1
            if not asking.cancel() and not asking.cancelled() and not asking.exception():
                # A closed connection is the only way to tell the service to stop. One whose work is done can be reused.
                (Response.let_go if done else Response.close)(asking.result())

    async def _ask(self, call: AgentCallContext, post: Post, headers: dict[str, str]) -> Response:
        """Fills `headers` with the ones that may hold secrets, to be scrubbed from any error."""
        dialer, began = self._dialer, time.perf_counter()

        async def attempt() -> Response:
            headers.update(await dialer.headers(call))
            try:
                return await dialer.http.request("POST", self._url, post.headers | headers, post.content, post.on_sent)
            except UnreachableError as error:
                self._health.failed(str(error))
                raise

        response = await attempt()
        if response.status == 401 and dialer.may_retry_credentials(call):
            response.close()
            response = await attempt()
        if observe := dialer.hooks.observe:
            observe(Operation.SEND_MESSAGE.value, time.perf_counter() - began)
        return response

    def _no_tasks(self, *_: Any, **__: Any) -> NoReturn:
        raise A2AError(Reason.UNSUPPORTED_OPERATION, "This agent keeps no tasks of its own")

    subscribe = get = cancel = tasks_in = _no_tasks


def answer(part: Part, *, append: bool = False, last: bool = False) -> StreamResponse:
    # The id is fixed, so that the answer to a redelivered message replaces what had arrived of the first.
    artifact = Artifact(artifact_id="answer", parts=[part])
    return StreamResponse(
        artifact_update=TaskArtifactUpdateEvent(
            task_id="", context_id="", artifact=artifact, append=append, last_chunk=last
        )
    )


def ending(state: TaskState, reason: str = "") -> StreamResponse:
    message = Message(message_id="", role=Role.AGENT, parts=[Part(text=reason)]) if reason else None
    status = TaskStatus(state=state, message=message)
    return StreamResponse(status_update=TaskStatusUpdateEvent(task_id="", context_id="", status=status))


def complaint(report: Any) -> str:
    """The words in an error of the usual shapes: {"error": {"message"}}, {"error"}, {"message"} and {"detail"}."""
    while isinstance(report, dict) and (key := next((k for k in ("message", "error", "detail") if report.get(k)), "")):
        report = report[key]
    return report.strip() if isinstance(report, str) else msgspec.json.encode(report).decode()


async def _failure(response: Response) -> A2AError:
    status, said = response.status, ""
    reason = reason_of_status(status)
    if reason in (Reason.UNAUTHENTICATED, Reason.PERMISSION_DENIED):
        said = refusal(None, reason).message  # the service's own words often quote part of the key
    elif response.content_type != "text/html":
        try:
            body = await response.read_all(_MAX_ERROR_BYTES)
            said = complaint(msgspec.json.decode(body) if is_json(response) else body.decode())
        except (A2AError, OutcomeUnknownError, ValueError, RecursionError):
            pass  # the status alone will have to do
    return A2AError(reason, f"The agent answered HTTP {status}{said and ': '}{said}")


def is_json(response: Response) -> bool:
    return response.content_type.endswith(("/json", "+json"))
