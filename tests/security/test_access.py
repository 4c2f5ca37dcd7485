"""Who may do what: every operation, in every form."""

import aiohttp
import pytest

from bindings.dialects import dialects
from gateway.protocol import model
from gateway.protocol.operations import Operation
from tests.agents.forms import FORMS, GRPC, GRPC_03, JSONRPC, REST
from tests.harness import eventually
from tests.security.conftest import ALICE, BOB, OUTSIDER, UNSCOPED
from tests.security.wire import Wire, bearer, saying

NOT_FOUND = "TASK_NOT_FOUND"


def config(task, url):
    return model.TaskPushNotificationConfig(task_id=task, id="hook", url=url)


# Each operation's request about a task, and what it gets from one who may use the agent but does not own the task.
OPERATIONS = {
    Operation.SEND_MESSAGE: (lambda task, url: saying("echo", task_id=task), NOT_FOUND),
    Operation.SEND_STREAMING_MESSAGE: (lambda task, url: saying("echo", task_id=task), NOT_FOUND),
    Operation.GET_TASK: (lambda task, url: model.GetTaskRequest(id=task), NOT_FOUND),
    Operation.LIST_TASKS: (lambda task, url: model.ListTasksRequest(), "OK"),
    Operation.CANCEL_TASK: (lambda task, url: model.CancelTaskRequest(id=task), NOT_FOUND),
    Operation.SUBSCRIBE_TO_TASK: (lambda task, url: model.SubscribeToTaskRequest(id=task), NOT_FOUND),
    Operation.CREATE_TASK_PUSH_NOTIFICATION_CONFIG: (config, NOT_FOUND),
    Operation.GET_TASK_PUSH_NOTIFICATION_CONFIG: (
        lambda task, url: model.GetTaskPushNotificationConfigRequest(task_id=task, id="hook"),
        NOT_FOUND,
    ),
    Operation.LIST_TASK_PUSH_NOTIFICATION_CONFIGS: (
        lambda task, url: model.ListTaskPushNotificationConfigsRequest(task_id=task),
        NOT_FOUND,
    ),
    Operation.DELETE_TASK_PUSH_NOTIFICATION_CONFIG: (
        lambda task, url: model.DeleteTaskPushNotificationConfigRequest(task_id=task, id="hook"),
        NOT_FOUND,
    ),
    Operation.GET_EXTENDED_AGENT_CARD: (lambda task, url: model.GetExtendedAgentCardRequest(), "OK"),
}
DENIED = [
    ("no credential", {}, 401, "UNAUTHENTICATED", "Bearer"),
    ("a bad one", bearer("guess"), 401, "UNAUTHENTICATED", "invalid_token"),
    ("another tenant's", OUTSIDER, 403, "PERMISSION_DENIED", ""),
    ("a missing scope", UNSCOPED, 403, "PERMISSION_DENIED", 'error="insufficient_scope", scope="use"'),
]
# The parameters come from the proto, so an operation that has no row above fails.
CASES = [(each, form) for each in Operation for form in FORMS if (each, form) != (Operation.LIST_TASKS, GRPC_03)]


def test_the_one_case_left_out_does_not_exist():
    assert Operation.LIST_TASKS not in dialects().grpc["0.3"].operations.values()


@pytest.mark.parametrize(("operation", "form"), CASES, ids=lambda each: getattr(each, "value", None) or str(each))
async def test_only_the_owner_gets_through(wire, corp, operation, form):
    build, for_others = OPERATIONS[operation]
    task, url = (await wire.send("shop", ALICE, "ask")).value.task.id, f"{corp.url}/hook"
    created = await wire.ask("shop", ALICE, Operation.CREATE_TASK_PUSH_NOTIFICATION_CONFIG, config(task, url))
    assert created.reason == "OK"

    async def attempt(tenant, headers):
        return await wire.ask(tenant, headers, operation, build(task, url), form)

    for who, headers, status, reason, challenge in DENIED:
        answer = await attempt("shop", headers)
        assert (answer.status, answer.reason) == (reason if form.binding == "GRPC" else status, reason), who
        assert challenge in answer.challenge, who
    for who, tenant, headers in [
        ("another caller", "shop", BOB),
        ("an issuer's user of the same name", "shop", bearer(corp.token(sub="alice", scope="use"))),
        ("the owner, under another tenant", "other", ALICE),
    ]:
        answer = await attempt(tenant, headers)
        assert answer.reason == for_others, who
        assert for_others == NOT_FOUND or task not in answer.text, who

    answer = await attempt("shop", ALICE)
    assert answer.reason == "OK"
    assert task in answer.text or operation.name.startswith(("DELETE", "GET_EXTENDED"))


@pytest.mark.parametrize("form", [JSONRPC, GRPC], ids=str)
async def test_each_key_of_a_caller_works_in_either_header(wire, form):
    request = model.GetTaskRequest(id=(await wire.send("shop", ALICE)).value.task.id)
    for headers in (bearer("alice-next-key"), {"x-api-key": "alice-key"}):
        assert (await wire.ask("shop", headers, Operation.GET_TASK, request, form)).reason == "OK"


async def test_a_hash_is_not_a_key(wire, gateway):
    assert (await wire.send("shop", bearer(gateway.config["callers"]["alice"]["api_key"][1]))).status == 401


@pytest.mark.parametrize("form", [JSONRPC, REST, GRPC], ids=str)
async def test_anonymous_callers_use_a_public_agent_and_list_only_within_a_context(wire, form):
    task = (await wire.send("open", {}, form=form)).value.task

    async def listing(headers, **fields):
        return await wire.ask("open", headers, Operation.LIST_TASKS, model.ListTasksRequest(**fields), form)

    assert [each.id for each in (await listing({}, context_id=task.context_id)).value.tasks] == [task.id]
    assert (await listing({})).reason == "INVALID_PARAMS"
    assert (await listing(OUTSIDER, context_id=task.context_id)).value.tasks == []
    assert (await listing(bearer("guess"), context_id=task.context_id)).reason == "UNAUTHENTICATED"
    extended = await wire.ask("open", {}, Operation.GET_EXTENDED_AGENT_CARD, model.GetExtendedAgentCardRequest(), form)
    assert extended.reason == "UNAUTHENTICATED"


@pytest.mark.parametrize("form", [JSONRPC, GRPC], ids=str)
@pytest.mark.parametrize(
    ("headers", "outside", "inside", "reason"),
    [
        (ALICE, "", "shop", "OK"),
        (OUTSIDER, "", "", "OK"),
        (ALICE, "", "", "INVALID_PARAMS"),
        (OUTSIDER, "other", "shop", "INVALID_PARAMS"),
        ({}, "open", "shop", "INVALID_PARAMS"),
        ({}, "", "shop", "UNAUTHENTICATED"),
        (ALICE, "nobody", "", "TENANT_NOT_FOUND"),
    ],
)
async def test_the_tenant_that_is_authorized_is_the_one_that_is_served(wire, form, headers, outside, inside, reason):
    answer = await wire.ask(outside, headers, Operation.LIST_TASKS, model.ListTasksRequest(tenant=inside), form)
    assert answer.reason == reason


async def test_denials_and_changes_are_audited_and_reads_are_not(wire, gateway, corp):
    headers, caller = bearer(corp.token(sub="audited")), f"{corp.url}#audited"
    task = (await wire.send("other", headers, "ask")).value.task.id
    await wire.ask("other", headers, Operation.GET_TASK, model.GetTaskRequest(id=task))
    await wire.ask("other", headers, Operation.SEND_STREAMING_MESSAGE, saying("ask", task_id=task), REST)
    await wire.ask("other", headers, Operation.CANCEL_TASK, model.CancelTaskRequest(id=task), GRPC)
    await wire.ask("shop", headers, Operation.GET_TASK, model.GetTaskRequest(id=task))

    def lines():
        return [line for line in gateway.records("audit") if line.get("caller") == caller]

    await eventually(lambda: len(lines()) >= 4)
    assert [tuple(map(line.get, ("operation", "outcome", "binding", "tenant", "task"))) for line in lines()] == [
        ("SendMessage", "OK", "JSONRPC", "other", task),
        ("SendStreamingMessage", "OK", "HTTP+JSON", "other", task),
        ("CancelTask", "OK", "GRPC", "other", task),
        ("GetTask", "PERMISSION_DENIED", "JSONRPC", "shop", None),
    ]
    assert all("127.0.0.1" in line["peer"] for line in lines())


async def test_without_callers_only_this_machines_own_programs_are_served(start_gateway, backend):
    gateway = start_gateway({"agents": {"shop": {"url": backend.url, "scopes": ["use"]}}})
    async with Wire(gateway) as wire:
        own = [{}, {"origin": gateway.url}, {"host": "localhost:1"}, {"host": "[::1]"}, bearer("unasked")]
        own += [{"x-forwarded-for": "::1, 127.0.0.1"}, {"forwarded": 'for="[::1]:4711";by=192.0.2.1'}]
        own += [{"via": "1.1 Caddy", "x-forwarded-for": "127.0.0.1"}]
        for headers in own:
            assert (await wire.send("", headers)).reason == "OK", headers
        assert (await wire.send("", {}, form=GRPC)).reason == "OK"
        foreign = [{"host": host} for host in ("site.example", "localhost.site.example", "127.0.0.1.site.example")]
        foreign += [{"origin": origin} for origin in ("https://site.example", "null", "http://127.0.0.1:1")]
        foreign += [{"x-forwarded-for": "127.0.0.1, 192.0.2.7"}, {"x-real-ip": "2001:db8::7"}]
        foreign += [{"forwarded": value} for value in ("for=127.0.0.1, proto=http;For=192.0.2.7", "for=unknown")]
        foreign += [{"via": "1.1 proxy"}, {"x-forwarded-proto": "https"}, {"forwarded": "proto=https"}]
        assert (await wire.send("", {"x-forwarded-for": "192.0.2.7"}, form=GRPC)).reason == "PERMISSION_DENIED"
        for headers in foreign:
            assert (await wire.send("", headers)).status == 403, headers
            assert (await wire.card("shop", headers))[0] == 403, headers
    async with aiohttp.ClientSession(gateway.url, version=aiohttp.HttpVersion10) as like_nginx:
        for path, status in [("/shop/tasks", 403), ("/-/agents", 403), ("/-/metrics", 403), ("/-/ready", 200)]:
            async with like_nginx.get(path) as response:
                assert response.status == status, path
