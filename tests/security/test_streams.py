"""A stream lasts only as long as what admitted it."""

import time
from contextlib import AsyncExitStack

from gateway.protocol import model
from gateway.protocol.operations import Operation
from tests.agents import raw
from tests.agents.forms import FORMS
from tests.harness import eventually
from tests.security.issuer import CLIENT
from tests.security.wire import AT_ONCE, Wire, bearer, saying


async def subscriptions(stack, wire, tenant, headers, task=""):
    request = model.SubscribeToTaskRequest(id=task or (await wire.send(tenant, headers, "ask")).value.task.id)
    opening = (wire.open(tenant, headers, Operation.SUBSCRIBE_TO_TASK, request, form) for form in FORMS)
    answers = [await stack.enter_async_context(each) for each in opening]
    assert {answer.reason for answer in answers} == {"OK"}
    return answers


async def endings(answers):
    return {await answer.rest() for answer in answers}


async def test_a_stream_ends_when_its_token_expires(wire, corp):
    task = (await wire.send("other", bearer(corp.token()), "ask")).value.task.id
    async with AsyncExitStack() as stack:
        expires = time.time() + 3
        streams = await subscriptions(stack, wire, "other", bearer(corp.token(exp=expires)), task)
        assert await endings(streams) == {"UNAUTHENTICATED"}
        assert time.time() >= expires


async def test_a_stream_ends_when_its_credential_or_grant_is_removed_and_no_other_does(start_gateway, backend, corp):
    callers = {name: {"api_key": name, "agents": "*"} for name in ("rekeyed", "ungranted", "kept")}
    issuers = {"corp": corp.settings | {"introspection": CLIENT | {"cache_seconds": 0.1}}}
    agents = {"shop": backend.url, "removed": backend.url}
    gateway = start_gateway({"agents": agents, "callers": callers, "issuers": issuers})
    revoked, lasting = corp.opaque(), corp.opaque(sub="lasting")
    async with Wire(gateway) as wire, AsyncExitStack() as stack:
        streams = {key: await subscriptions(stack, wire, "shop", bearer(key)) for key in (*callers, revoked, lasting)}
        request = saying("hold", AT_ONCE)
        held = (await wire.ask("removed", bearer("kept"), Operation.SEND_MESSAGE, request)).value.task
        lingering = await subscriptions(stack, wire, "removed", bearer("kept"), held.id)
        theirs = request.message.message_id
        [call] = await eventually(
            lambda: [call for call in backend.calls if call.operation == "subscribe" and call.params["id"] == theirs]
        )
        del corp.active[revoked]
        assert await endings(streams[revoked]) == {"UNAUTHENTICATED"}

        changed = {"rekeyed": {"api_key": "new", "agents": "*"}, "ungranted": {"api_key": "ungranted", "agents": []}}
        gateway.reload({"agents": {"shop": backend.url}, "callers": callers | changed})
        assert await endings(streams["rekeyed"]) == {"UNAUTHENTICATED"}
        assert await endings(streams["ungranted"]) == {"PERMISSION_DENIED"}

        for key in ("kept", lasting):
            [task] = (await wire.ask("shop", bearer(key), Operation.LIST_TASKS, model.ListTasksRequest())).value.tasks
            await wire.ask("shop", bearer(key), Operation.CANCEL_TASK, model.CancelTaskRequest(id=task.id))
            assert await endings(streams[key]) == {"OK"}
        backend.tasks[theirs] = raw.task(theirs, "completed")
        call.event(raw.status(theirs, "completed"))
        assert await endings(lingering) == {"OK"}
