"""Bad input through a whole gateway: each binding gives its own error, names the cause, and carries on."""

import json
import re
from functools import partial
from pathlib import Path

import aiohttp
import grpc
import pytest
from msgspec import Raw

from bindings.dialects import dialects
from bindings.errors import SPELLINGS
from bindings.grpc.status import decode_details
from gateway.protocol import model
from gateway.protocol.errors import Reason
from gateway.protocol.operations import Operation
from tests.agents.forms import FORMS, JSONRPC, JSONRPC_03, REST, REST_03
from tests.agents.raw import RawAgent
from tests.transport.quirky import DONE, request

NO_PARTS = model.SendMessageRequest(message=model.Message(message_id="m1", role=model.Role.USER, parts=[]))
BAD_TOKEN = model.ListTasksRequest(page_token="nonsense")
CASES = {
    "missing field": ("billing", Operation.SEND_MESSAGE, NO_PARTS, Reason.INVALID_PARAMS, "parts"),
    "unknown tenant": ("nobody", Operation.SEND_MESSAGE, request(), Reason.TENANT_NOT_FOUND, "nobody"),
    "unknown task": ("billing", Operation.GET_TASK, model.GetTaskRequest(id="t9"), Reason.TASK_NOT_FOUND, "t9"),
    "NUL in an id": ("billing", Operation.SEND_MESSAGE, request(task_id="a\0b"), Reason.INVALID_PARAMS, "NUL"),
    "page token": ("billing", Operation.LIST_TASKS, BAD_TOKEN, Reason.INVALID_PARAMS, "pageToken"),
    "17 MiB": ("billing", Operation.SEND_MESSAGE, request("x" * (17 << 20)), Reason.TOO_LARGE, "16777216"),
}


def echo(call):
    message = call.params["message"]
    call.reply({"task": DONE | {"history": [message], "artifacts": [{"artifactId": "a", "parts": message["parts"]}]}})


@pytest.fixture(scope="module")
def gateway(start_module_gateway):
    with RawAgent() as agent:
        agent.answers["send"] = echo
        yield start_module_gateway({"agents": dict.fromkeys(["billing", "deep", "mixed"], agent.url)})


async def over_grpc(gateway, version, tenant, operation, message):
    dialect = dialects().grpc[version]
    async with grpc.aio.insecure_channel(gateway.grpc) as channel:
        method = channel.unary_unary(dialect.methods[operation])
        try:
            await method(dialect.encode_request(operation, message), metadata=[("x-a2a-tenant", tenant)])
        except grpc.aio.AioRpcError as error:
            return error.code().name, error.details(), decode_details(error.trailing_metadata())
    return None


async def http_reply(gateway, form, tenant, operation, message):
    if form.binding == "JSONRPC":
        dialect, verb, path = dialects().jsonrpc[form.version], "POST", ""
        name, params = dialect.methods[operation].encode(), dialect.encode_request(operation, message)
        body = b'{"jsonrpc":"2.0","id":1,"method":"%b","params":%b}' % (name, params)
    else:
        encoded = dialects().rest[form.version].encode_rest(operation, message)
        verb, path, body = encoded.method, encoded.target, encoded.body
    headers = {"Content-Type": "application/json"}
    async with aiohttp.request(verb, f"{gateway.url}/{tenant}{path}", data=body, headers=headers) as response:
        return await response.read()


async def over_http(*call):
    error = json.loads(await http_reply(*call)).get("error")
    return error and (error["code"], error["message"], error.get("data") or error["details"])


async def refusal(gateway, form, *call):
    if form.binding == "GRPC":
        return await over_grpc(gateway, form.version, *call)
    return await over_http(gateway, form, *call)


@pytest.mark.filterwarnings("ignore:Sending a large body")
@pytest.mark.parametrize(
    ("form", "case"),
    [(form, case) for form in FORMS for case in CASES if form.version == "1.0" or case not in ("page token", "17 MiB")],
    ids=str,
)
async def test_bad_input_gets_the_bindings_error(gateway, form, case):
    *call, reason, cause = CASES[case]
    code, text, details = await refusal(gateway, form, *call)
    spelling = SPELLINGS[reason]
    assert code == {"JSONRPC": spelling.code, "HTTP+JSON": spelling.http, "GRPC": spelling.grpc}[form.binding]
    assert cause in text
    if (form.binding, reason) != ("GRPC", Reason.TOO_LARGE):  # the gRPC library refuses that one itself
        assert details[0]["reason"] == reason
    assert await refusal(gateway, form, "billing", Operation.SEND_MESSAGE, request()) is None


def nested(levels):
    return b'{"a": ' * levels + b"1" + b"}" * levels


def holding(data):
    sending = request()
    sending.message.parts = [model.Part(data=Raw(data))]
    return sending


@pytest.mark.parametrize(("form", "room"), [(JSONRPC, 95), (REST, 96), (JSONRPC_03, 95), (REST_03, 95)], ids=str)
async def test_the_deepest_request_comes_back_from_an_agent_that_repeats_it(gateway, form, room):
    ask = partial(http_reply, gateway, form, "deep")
    assert b"more than 100 levels" in await ask(Operation.SEND_MESSAGE, holding(nested(room + 1)))
    data = nested(room)
    assert (await ask(Operation.SEND_STREAMING_MESSAGE, holding(data))).count(data) == 2
    reply = await ask(Operation.SEND_MESSAGE, holding(data))
    assert reply.count(data) == 2
    task_id = re.search(rb'"id":"(.+?)"', reply)[1].decode()
    assert (await ask(Operation.GET_TASK, model.GetTaskRequest(id=task_id))).count(data) == 2
    newest = model.ListTasksRequest(page_size=1, include_artifacts=True)
    assert data in await http_reply(gateway, REST, "deep", Operation.LIST_TASKS, newest)


async def test_a_task_that_grpc_cannot_carry_is_listed_in_outline_beside_the_others(gateway):
    for data in (b"1", nested(40), b"2"):
        await http_reply(gateway, REST, "mixed", Operation.SEND_MESSAGE, holding(data))
    dialect, listing = dialects().grpc["1.0"], Operation.LIST_TASKS
    async with grpc.aio.insecure_channel(gateway.grpc) as channel:
        asking = dialect.encode_request(listing, model.ListTasksRequest(tenant="mixed", include_artifacts=True))
        page = dialect.decode_response(listing, await channel.unary_unary(dialect.methods[listing])(asking))
    last, outline, first = page.tasks
    assert [bytes(task.artifacts[0].parts[0].data) for task in (first, last)] == [b"1", b"2"]
    assert (outline.status.state, outline.artifacts, outline.history) == (model.TaskState.COMPLETED, [], [])
    assert "gRPC cannot carry" in json.loads(bytes(outline.metadata))["a2a-gateway/omitted"]
    _, text, details = await over_grpc(gateway, "1.0", "mixed", Operation.GET_TASK, model.GetTaskRequest(id=outline.id))
    assert "gRPC cannot carry" in text
    assert details[0]["metadata"] == {"taskId": outline.id}


def test_the_api_page_lists_every_error():
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    for reason in Reason:
        code, http, status, _ = SPELLINGS[reason]
        assert f"| `{reason.value}` | {code} | {http} | `{status}` |" in page
