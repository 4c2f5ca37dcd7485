"""A client on a2a-sdk 0.3: `sdk03_client.py PORT`."""

import uuid
from functools import cache, partial

import grpc
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from calls import authorized, serve


@cache
def channel(key, address):
    async def authorize(_, continuation, details, request):
        metadata = grpc.aio.Metadata(*details.metadata or (), ("authorization", f"Bearer {key}"))
        return await continuation(details._replace(metadata=metadata), request)

    class Unary(grpc.aio.UnaryUnaryClientInterceptor):
        intercept_unary_unary = authorize

    class Stream(grpc.aio.UnaryStreamClientInterceptor):
        intercept_unary_stream = authorize

    options = [("grpc.max_reconnect_backoff_ms", 200)]
    return grpc.aio.insecure_channel(address, options, interceptors=[Unary(), Stream()])


def message(call):
    parts = [types.DataPart(data=call.data) if call.data else types.TextPart(text=call.text)]
    if call.file:
        parts.append(types.FilePart(file=types.FileWithBytes(bytes=call.file, mime_type="image/png")))
    ids = {"message_id": str(uuid.uuid4()), "task_id": call.task, "context_id": call.context}
    return types.Message(role="user", parts=[types.Part(part) for part in parts], **ids)


def dump(event):
    """For a stream's event, the task as the SDK has assembled it so far."""
    return (event[0] if isinstance(event, tuple) else event).model_dump(mode="json", exclude_none=True)


async def perform(call):
    config = ClientConfig(
        httpx_client=authorized(call.key),
        grpc_channel_factory=partial(channel, call.key),
        supported_transports=[call.binding],
        use_client_preference=True,
        streaming=call.op in ("stream", "subscribe"),
        polling=call.op == "start",
    )
    card = await A2ACardResolver(config.httpx_client, call.url).get_agent_card(call.card_path)
    client = ClientFactory(config).create(card)
    match call.op:
        case "get":
            yield dump(await client.get_task(types.TaskQueryParams(id=call.task)))
        case "cancel":
            yield dump(await client.cancel_task(types.TaskIdParams(id=call.task)))
        case "subscribe":
            async for event in client.resubscribe(types.TaskIdParams(id=call.task)):
                yield dump(event)
        case _:
            async for event in client.send_message(message(call)):
                yield dump(event)


serve(perform)
