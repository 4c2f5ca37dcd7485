"""Engines in the test's own process, on real Postgres, in front of an agent that the test plays by hand."""

import asyncio
import itertools

import pytest

from gateway.engine.service import Engine
from gateway.ports.agent import Tenant
from gateway.ports.calls import Admitted, Call
from gateway.protocol.commands import Origin
from gateway.protocol.errors import A2AError, Reason
from gateway.protocol.lifecycle import TERMINAL
from gateway.protocol.model import (
    Artifact,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageConfiguration,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from storage.postgres import PostgresStore

_numbers = itertools.count()


def said(text, role=Role.AGENT, **fields):
    return Message(message_id=f"m{next(_numbers)}", role=role, parts=[Part(text=text)], **fields)


def task(state, message=None, id="theirs", **fields):
    status = TaskStatus(state=state, message=message)
    return StreamResponse(task=Task(id=id, context_id="their-context", status=status, **fields))


def status(state, message=None, **fields):
    status = TaskStatus(state=state, message=message)
    return StreamResponse(status_update=TaskStatusUpdateEvent(task_id="theirs", context_id="", status=status, **fields))


def chunk(text, append=True, id="a"):
    artifact = Artifact(artifact_id=id, parts=[Part(text=text)])
    update = TaskArtifactUpdateEvent(task_id="theirs", context_id="", artifact=artifact, append=append)
    return StreamResponse(artifact_update=update)


def ask(text="hi", immediate=False, **fields):
    configuration = SendMessageConfiguration(return_immediately=immediate)
    return SendMessageRequest(message=said(text, Role.USER, **fields), configuration=configuration)


async def read_all(stream):
    events = []
    try:
        while batch := await stream.read():
            events += batch
    finally:
        stream.close()
    return events


class PlayedAgent:
    """Each send takes batches from `replies` until None or the end of its turn. An exception there is raised."""

    card = None
    keeps_tasks = True

    def __init__(self):
        self.replies = asyncio.Queue()
        self.sent = []
        self.snapshot = None

    def play(self, *batches):
        for batch in batches:
            self.replies.put_nowait(batch)

    def choose(self):
        return ""

    def endpoints(self):
        return [""]

    def is_up(self, endpoint):
        return True

    async def reach(self, endpoint):
        pass

    async def send(self, call_context, request, *, stream):
        self.sent.append(request)
        first = True
        may_be_stale = bool(request.message.task_id)  # a follow-up's stream may open with the old question
        while (batch := await self.replies.get()) is not None:
            if isinstance(batch, Exception):
                raise batch
            shown = batch[-1].task or batch[-1].status_update
            state, stale = shown and shown.status.state, may_be_stale and batch[-1].task
            last = state in TERMINAL or (state is TaskState.INPUT_REQUIRED and not stale)
            yield batch
            if last or (batch[0].message and first):
                return
            first = may_be_stale = False

    async def subscribe(self, call_context, task_id):
        for batch in ():
            yield batch

    async def get(self, call_context, task_id):
        if self.snapshot is None:
            raise A2AError(Reason.TASK_NOT_FOUND, "no such task")
        return self.snapshot.task

    async def cancel(self, call_context, request):
        return await self.get(call_context, request.id)

    async def tasks_in(self, call_context, context_id):
        return [self.snapshot.task] if self.snapshot else []


class Replica:
    def __init__(self, store, tenant):
        self.store = store
        self.tenant = tenant
        self.engine = Engine(store, {tenant.name: tenant})

    def admitted(self, caller="shop", **headers):
        headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
        return Admitted(self.tenant, Origin(caller), Call("JSONRPC", "1.0", headers))

    async def send(self, request, **headers):
        response = await self.engine.send(self.admitted(**headers), request)
        return response.task or response.message

    async def get(self, task_id):
        return await self.engine.get(self.admitted(), GetTaskRequest(id=task_id))

    async def subscribe(self, task_id, **headers):
        return await self.engine.subscribe(self.admitted(**headers), SubscribeToTaskRequest(id=task_id))


@pytest.fixture
def played():
    return PlayedAgent()


@pytest.fixture
async def start_replica(database, played):
    replicas = []

    async def start(**settings):
        replicas.append(Replica(await PostgresStore.open(database), Tenant("billing", played, **settings)))
        await replicas[-1].engine.start()
        return replicas[-1]

    yield start
    for replica in replicas:
        await replica.engine.drain(0)
        await replica.store.close()


@pytest.fixture
async def replica(start_replica):
    return await start_replica()
