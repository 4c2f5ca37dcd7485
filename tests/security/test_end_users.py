"""Each user behind one key is an owner, and their caller is limited as a whole."""

import asyncio
import uuid

import jwt
import pytest
from msgspec.structs import replace

from gateway.admission.callers import account_of
from gateway.protocol import model
from gateway.protocol.operations import Operation
from tests.agents.forms import GRPC, JSONRPC, REST
from tests.bridges.test_mcp import naming, post, session
from tests.harness import cli, eventually, sql
from tests.security.test_access import NOT_FOUND, OPERATIONS, config
from tests.security.test_outbound import sent
from tests.security.wire import AT_ONCE, bearer, saying


def user(name, caller="portal"):
    return bearer(f"{caller}-key") | {"x-end-user": name}


@pytest.mark.parametrize("form", [JSONRPC, REST, GRPC], ids=str)
@pytest.mark.parametrize("operation", Operation, ids=lambda each: each.value)
async def test_only_the_user_gets_through(wire, corp, operation, form):
    build, for_others = OPERATIONS[operation]
    task, url = (await wire.send("shop", user("ada"), "ask")).value.task.id, f"{corp.url}/hook"
    await wire.ask("shop", user("ada"), Operation.CREATE_TASK_PUSH_NOTIFICATION_CONFIG, config(task, url))

    async def attempt(headers):
        return await wire.ask("shop", headers, operation, build(task, url), form)

    for other in (user("Ada"), user("ada#"), user("ada", "kiosk"), user("ada", "alice")):
        answer = await attempt(other)
        assert answer.reason == for_others
        assert for_others == NOT_FOUND or task not in answer.text
    for nobody in (bearer("portal-key"), user(""), user("a" * 256)):
        answer = await attempt(nobody)
        assert (answer.reason, "X-End-User" in answer.text) == ("UNAUTHENTICATED", True)
    assert (await attempt(user("ada"))).reason == "OK"


async def test_users_share_no_context_and_no_key_and_each_is_audited(wire, gateway):
    context = str(uuid.uuid4())
    request = saying("echo", context_id=context)
    tasks = {}
    for name in ("bo", "cy"):
        request.message = replace(request.message, message_id=name + context)
        headers = user(name) | {"idempotency-key": "1"}
        tasks[name] = (await wire.ask("shop", headers, Operation.SEND_MESSAGE, request)).value.task.id
    for name, task in tasks.items():
        listed = await wire.ask("shop", user(name), Operation.LIST_TASKS, model.ListTasksRequest(context_id=context))
        assert [each.id for each in listed.value.tasks] == [task]
    wanted = {(f"portal#{name}", task) for name, task in tasks.items()}
    await eventually(lambda: wanted <= {(line.get("caller"), line.get("task")) for line in gateway.records("audit")})


async def test_over_mcp_too_and_the_agent_is_told_who_the_user_is(gateway, backend):
    async with session(gateway, "portal-key", **{"x-end-user": "ada"}) as ada:
        task = naming(await ada.call_tool("shop", {"message": "ask"}))
        assert (await ada.call_tool("GetTask", task)).structured_content["state"] == "input-required"
    assert jwt.decode(sent(backend)["a2a-gateway-token"], options={"verify_signature": False})["sub"] == "portal#ada"
    async with session(gateway, "portal-key", **{"x-end-user": "bo"}) as bo:
        for tool in ("GetTask", "CancelTask"):
            assert (await bo.call_tool(tool, task)).structured_content["error"] == NOT_FOUND
    assert (await post(gateway, "portal-key")).status_code == 401


async def test_a_rate_counts_all_of_a_callers_users(wire):
    answers = [await wire.send("shop", user(name, "crowd")) for name in "abc"]
    assert [answer.reason for answer in answers] == ["OK", "OK", "RATE_LIMITED"]


async def test_open_streams_count_all_of_a_callers_users(wire):
    tasks = {name: (await wire.send("shop", user(name, "kiosk"), "ask")).value.task.id for name in "ab"}

    def watch(name):
        request = model.SubscribeToTaskRequest(id=tasks[name])
        return wire.open("shop", user(name, "kiosk"), Operation.SUBSCRIBE_TO_TASK, request)

    async def reason(name):
        async with watch(name) as answer:
            return answer.reason

    async def admitted():
        return await reason("b") == "OK"

    async with watch("a") as first:
        assert (first.reason, await reason("b")) == ("OK", "RATE_LIMITED")
    await eventually(admitted)


async def test_running_tasks_count_all_of_a_callers_users(wire):
    async def start(name):
        return await wire.ask("shop", user(name, "kiosk"), Operation.SEND_MESSAGE, saying("hold", AT_ONCE))

    answers = {name: await start(name) for name in "abc"}
    assert [answer.reason for answer in answers.values()] == ["OK", "OK", "RATE_LIMITED"]
    for name in "ab":
        request = model.CancelTaskRequest(id=answers[name].value.task.id)
        await wire.ask("shop", user(name, "kiosk"), Operation.CANCEL_TASK, request)


async def test_erasing_a_caller_erases_its_users_and_erasing_a_user_no_other(wire, gateway):
    for headers in (user("ed"), user("ed#2"), user("ed", "kiosk")):
        assert (await wire.send("other", headers | {"idempotency-key": "erased"})).reason == "OK"
    await eventually(
        lambda: not sql(gateway.database, "SELECT FROM runs WHERE tenant = 'other' AND caller LIKE '%#ed%'")
    )

    async def left_after(caller):
        purge = "purge", "--config", gateway.config_path, "--tenant", "other", "--caller", caller, "--yes"
        assert (await asyncio.to_thread(cli, *purge)).returncode == 0
        query = "SELECT caller FROM {} WHERE tenant = 'other' AND caller LIKE '%#ed%'"
        tables = "tasks", "idempotency_keys"
        return [{row[0] for row in sql(gateway.database, query.format(table))} for table in tables]

    assert await left_after("portal#ed") == [{"portal#ed#2", "kiosk#ed"}] * 2
    assert await left_after("portal") == [{"kiosk#ed"}] * 2


def test_the_account_is_read_off_an_owners_id():
    own = ["shop", "@local", "@anonymous/faq", "https://login.example#ada"]
    assert [account_of(owner) for owner in own] == own
    assert account_of("portal#https://login.example#ada") == "portal"
