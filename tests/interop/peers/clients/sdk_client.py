"""A client on a2a-sdk 1.x: `sdk_client.py PORT`."""

import uuid
from base64 import b64decode
from functools import cache

import grpc
from a2a import types
from a2a.client import ClientCallContext, ClientConfig, create_client
from a2a.helpers import new_data_part
from calls import authorized, serve
from google.protobuf.json_format import MessageToDict


@cache
def channel(address):
    return grpc.aio.insecure_channel(address, [("grpc.max_reconnect_backoff_ms", 200)])


def request(call):
    parts = [new_data_part(call.data) if call.data else types.Part(text=call.text)]
    if call.file:
        parts.append(types.Part(raw=b64decode(call.file), media_type="image/png"))
    ids = {"message_id": str(uuid.uuid4()), "task_id": call.task, "context_id": call.context}
    message = types.Message(role=types.Role.ROLE_USER, parts=parts, **ids)
    return types.SendMessageRequest(message=message, configuration={"return_immediately": call.op == "start"})


async def perform(call):
    config = ClientConfig(
        httpx_client=authorized(call.key),
        grpc_channel_factory=channel,
        supported_protocol_bindings=[call.binding],
        streaming=call.op in ("stream", "subscribe"),
    )
    client = await create_client(call.url, config, relative_card_path=call.card_path)
    context = ClientCallContext(
        service_parameters={"authorization": f"Bearer {call.key}"} if call.binding == "GRPC" else {}
    )
    match call.op:
        case "get":
            yield MessageToDict(await client.get_task(types.GetTaskRequest(id=call.task), context=context))
        case "cancel":
            yield MessageToDict(await client.cancel_task(types.CancelTaskRequest(id=call.task), context=context))
        case "subscribe":
            async for event in client.subscribe(types.SubscribeToTaskRequest(id=call.task), context=context):
                yield MessageToDict(event)
        case _:
            async for event in client.send_message(request(call), context=context):
                yield MessageToDict(event)


serve(perform)
