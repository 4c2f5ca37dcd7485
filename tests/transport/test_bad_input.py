"""Bad input through a whole gateway: each binding gives its own error, names the cause, and carries on."""

from pathlib import Path

import aiohttp
import grpc
import pytest

from bindings.dialects import dialects
from bindings.errors import SPELLINGS
from bindings.grpc.status import decode_details
from gateway import model
from gateway.errors import Reason
from gateway.operations import Operation
from tests.agents.forms import FORMS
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


@pytest.fixture(scope="module")
def gateway(start_module_gateway):
    with RawAgent() as agent:
        agent.answers["send"] = lambda call: call.reply({"task": DONE})
        yield start_module_gateway({"agents": {"billing": agent.url}})


async def over_grpc(gateway, version, tenant, operation, message):
    dialect = dialects().grpc[version]
    async with grpc.aio.insecure_channel(gateway.grpc) as channel:
        method = channel.unary_unary(dialect.methods[operation])
        try:
            await method(dialect.encode_request(operation, message), metadata=[("x-a2a-tenant", tenant)])
        except grpc.aio.AioRpcError as error:
            return error.code().name, error.details(), decode_details(error.trailing_metadata())
    return None


async def over_http(gateway, form, tenant, operation, message):
    if form.binding == "JSONRPC":
        dialect, verb, path = dialects().jsonrpc[form.version], "POST", ""
        name, params = dialect.methods[operation].encode(), dialect.encode_request(operation, message)
        body = b'{"jsonrpc":"2.0","id":1,"method":"%b","params":%b}' % (name, params)
    else:
        encoded = dialects().rest[form.version].encode_rest(operation, message)
        verb, path, body = encoded.method, encoded.target, encoded.body
    headers = {"Content-Type": "application/json"}
    async with aiohttp.request(verb, f"{gateway.url}/{tenant}{path}", data=body, headers=headers) as response:
        error = (await response.json()).get("error")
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


def test_the_api_page_lists_every_error():
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    for reason in Reason:
        code, http, status, _ = SPELLINGS[reason]
        assert f"| `{reason.value}` | {code} | {http} | `{status}` |" in page
