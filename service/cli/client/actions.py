"""What each client command does."""

import asyncio
import mimetypes
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import msgspec
from msgspec import Raw

from bindings.json_text import check_json
from bindings.limits import WireLimits
from gateway.engine.listing import MAX_PAGE_SIZE
from gateway.protocol.errors import A2AError, OutcomeUnknownError, Reason, UnreachableError
from gateway.protocol.ids import mint
from gateway.protocol.lifecycle import INTERRUPTED
from gateway.protocol.model import (
    CancelTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageConfiguration,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskState,
)
from gateway.protocol.operations import Operation
from service.cli.client.connection import Connection, as_stated
from service.cli.client.display import Narrator, show_task, state_name, text_of
from service.cli.client.exits import Exit
from service.cli.client.streaming import Follower, is_passing
from service.cli.client.terminal import Terminal

_NEVER = datetime.min.replace(tzinfo=UTC)


class UsageError(Exception):
    pass


def run(name: str, options: Namespace) -> Exit:
    terminal = Terminal()

    async def connected() -> Exit:
        async with AsyncExitStack() as cleanup:
            status: Exit = await getattr(Actions(Connection(options, cleanup), terminal, options), name)()
            terminal.end_line()
            return status

    try:
        return asyncio.run(connected())
    except (UsageError, UnicodeError) as error:
        terminal.remark(f"error: {error}")
        return Exit.USAGE
    except UnreachableError as error:
        address, flag = (
            (options.grpc, "--grpc") if options.binding == "grpc" and options.grpc else (options.url, "--url")
        )
        terminal.remark(f"error: Cannot reach the gateway at {address}: {error}\nIs it running? See {flag}.")
        return Exit.UNAVAILABLE
    except OutcomeUnknownError as error:
        terminal.remark(f"error: The connection to the gateway broke, perhaps after the request arrived: {error}")
        return Exit.UNAVAILABLE
    except A2AError as reworded:
        refusal = as_stated(reworded)
        terminal.remark(f"error: {refusal.message} ({refusal.reason})")
        for detail in filter(None, (reworded.data, *reworded.details)):
            terminal.remark(msgspec.json.encode(detail).decode())
        if refusal.reason is Reason.UNAUTHENTICATED and not options.key:
            terminal.remark("Set A2A_GATEWAY_API_KEY, or pass --key.")
        return Exit.UNAVAILABLE if is_passing(refusal) else Exit.REFUSED


class Actions:
    """One method for each command, by its name."""

    def __init__(self, gateway: Connection, terminal: Terminal, options: Namespace) -> None:
        self._gateway, self._terminal, self._options = gateway, terminal, options

    async def agents(self) -> Exit:
        options = self._options
        catalog = await self._gateway.catalog(q=" ".join(options.words), skill=options.skill, tag=options.tag)
        rows = [
            (each.name, each.health, _brief(", ".join(skill.id for skill in each.skills), 40), _brief(each.description))
            for each in catalog.agents
        ]
        return self._listing(catalog, ("AGENT", "HEALTH", "SKILLS", "DESCRIPTION"), rows, "No agents were found.")

    async def send(self) -> Exit:
        options, terminal = self._options, self._terminal
        request = _request(_parts(options), options.task, options.context)
        narrator = Narrator(terminal, as_json=options.json, echo=False)
        if options.detach:
            request.configuration = SendMessageConfiguration(return_immediately=True)
            response = await self._gateway.call(options.agent, Operation.SEND_MESSAGE, request)
            if response.task and not options.json:
                terminal.line(response.task.id)
            else:
                narrator.tell([StreamResponse(task=response.task, message=response.message)])
            return Exit.OK

        if options.task:
            narrator.assume(await self._gateway.task(options.agent, options.task))
        follower, answers = Follower(self._gateway, options.agent, narrator, terminal), iter(options.answer)
        try:
            await follower.send(request)
            while narrator.task and narrator.state in INTERRUPTED:
                answer = next(answers, None) or await terminal.ask()
                if answer is None:
                    terminal.remark(f"To answer: a2a-gateway send {options.agent} TEXT --task {narrator.task.id}")
                    break
                await follower.send(_request([Part(text=answer)], narrator.task.id))
        except asyncio.CancelledError:
            if narrator.task:
                terminal.remark(f"\nThe task goes on: a2a-gateway tasks watch {options.agent} {narrator.task.id}")
            raise
        return Exit.after(narrator.state)

    async def list(self) -> Exit:
        options = self._options
        names = [options.agent] if options.agent else [each.name for each in (await self._gateway.catalog()).agents]
        found = [(name, task) for name in names for task in await _newest(self._gateway, name, options)]
        found.sort(key=lambda pair: pair[1].status.timestamp or _NEVER, reverse=True)
        del found[options.limit :]
        rows = [
            (
                name,
                task.id,
                state_name(task.status.state),
                f"{task.status.timestamp.astimezone():%Y-%m-%d %H:%M:%S}" if task.status.timestamp else "",
                _brief(text_of(task.history[0].parts), 40) if task.history else "",
            )
            for name, task in found
        ]
        listed = {"tasks": [{"agent": name, "task": task} for name, task in found]}
        return self._listing(listed, ("AGENT", "TASK", "STATE", "UPDATED", "MESSAGE"), rows, "No tasks were found.")

    async def get(self) -> Exit:
        task = await self._gateway.task(self._options.agent, self._options.task)
        if self._options.json:
            self._terminal.json(task)
        else:
            show_task(self._terminal, task)
        return Exit.OK

    async def watch(self) -> Exit:
        options = self._options
        narrator = Narrator(self._terminal, as_json=options.json, echo=True)
        follower = Follower(self._gateway, options.agent, narrator, self._terminal)
        return Exit.after(await follower.watch(options.task, options.after, through_questions=options.follow))

    async def cancel(self) -> Exit:
        options = self._options
        task = await self._gateway.call(options.agent, Operation.CANCEL_TASK, CancelTaskRequest(id=options.task))
        if options.json:
            self._terminal.json(task)
        else:
            self._terminal.line(state_name(task.status.state))
        return Exit.OK if task.status.state is TaskState.CANCELED else Exit.REFUSED

    def _listing(self, value: object, heading: tuple[str, ...], rows: Sequence[Sequence[str]], if_none: str) -> Exit:
        if self._options.json:
            self._terminal.json(value)
        elif rows:
            self._terminal.table([heading, *rows])
        else:
            self._terminal.remark(if_none)
        return Exit.OK


async def _newest(gateway: Connection, agent: str, options: Namespace) -> list[Task]:
    state = TaskState[(options.state or "unspecified").upper().replace("-", "_")]
    request = ListTasksRequest(context_id=options.context, status=state)
    tasks: list[Task] = []
    while len(tasks) < options.limit:
        request.page_size = min(options.limit - len(tasks), MAX_PAGE_SIZE)
        page = await gateway.call(agent, Operation.LIST_TASKS, request)
        tasks += page.tasks
        request.page_token = page.next_page_token
        if not page.next_page_token:
            break
    return tasks


def _brief(text: str, width: int = 70) -> str:
    line = " ".join(text[: width * 10].split())
    return line if len(line) <= width else f"{line[: width - 3]}..."


def _request(parts: list[Part], task_id: str, context_id: str = "") -> SendMessageRequest:
    message = Message(message_id=mint(), role=Role.USER, parts=parts, task_id=task_id, context_id=context_id)
    return SendMessageRequest(message=message)


def _parts(options: Namespace) -> list[Part]:
    text = sys.stdin.read() if options.text == ["-"] else " ".join(options.text)
    parts = [Part(text=text)] if text else []
    for data in options.data:
        try:
            checked = check_json(data.encode(), WireLimits().max_depth)
            parts.append(Part(data=msgspec.json.decode(checked, type=Raw)))
        except (A2AError, msgspec.DecodeError) as error:
            raise UsageError(f"--data is not JSON: {error}") from None
    for path in options.file:
        media_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
        try:
            parts.append(Part(raw=path.read_bytes(), filename=path.name, media_type=media_type))
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}") from None
    if not parts:
        raise UsageError("There is nothing to send. Give some text, --data or --file.")
    return parts
