"""A client on a2a-sdk 0.3 that prints what it saw, as JSON: `sdk03_client.py URL BINDING KEY`."""

import asyncio
import json
import sys
import uuid

import grpc
import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory

url, binding, key = sys.argv[1:]
FILE = types.FileWithBytes(bytes="AP8Q/g==", mime_type="application/octet-stream")


class Authorize(grpc.aio.UnaryUnaryClientInterceptor):
    async def intercept_unary_unary(self, continuation, details, request):
        metadata = grpc.aio.Metadata(*details.metadata or (), ("authorization", f"Bearer {key}"))
        return await continuation(details._replace(metadata=metadata), request)


class AuthorizeStream(grpc.aio.UnaryStreamClientInterceptor):
    intercept_unary_stream = Authorize.intercept_unary_unary


def message(text, *parts, **ids):
    parts = [types.Part(part) for part in (types.TextPart(text=text), *parts)]
    return types.Message(message_id=str(uuid.uuid4()), role="user", parts=parts, **ids)


def summary(task):
    parts = [part.root for artifact in task.artifacts or [] for part in artifact.parts]
    return [task.status.state.value, "".join(part.text for part in parts if part.kind == "text")]


async def last(events):
    return [task async for task, _ in events][-1]


async def main():
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=30)
    card = await A2ACardResolver(http, url).get_agent_card()

    def client(**options):
        config = ClientConfig(
            httpx_client=http,
            grpc_channel_factory=lambda at: grpc.aio.insecure_channel(
                at, interceptors=[Authorize(), AuthorizeStream()]
            ),
            supported_transports=[binding],
            use_client_preference=True,
            **options,
        )
        return ClientFactory(config).create(card)

    blocking, polling, streaming = client(streaming=False), client(streaming=False, polling=True), client()
    seen = {}
    echoed = await last(
        blocking.send_message(message("héllo", types.DataPart(data={"n": 5}), types.FilePart(file=FILE)))
    )
    _, data, file = (part.root for part in echoed.artifacts[0].parts)
    seen["send"], seen["data"], seen["file"] = summary(echoed), data.data, file.file.bytes
    seen["get"] = summary(await blocking.get_task(types.TaskQueryParams(id=echoed.id)))
    seen["stream"] = summary(await last(streaming.send_message(message("chunks 3"))))
    asked = await last(streaming.send_message(message("ask")))
    seen["ask"] = summary(asked)
    answer = message("this one", task_id=asked.id, context_id=asked.context_id)
    seen["answer"] = summary(await last(streaming.send_message(answer)))
    waiting = types.TaskIdParams(id=(await last(polling.send_message(message("wait")))).id)
    followed = streaming.resubscribe(waiting)
    await anext(followed)
    seen["cancel"] = summary(await blocking.cancel_task(waiting))
    seen["subscribe"] = summary(await last(followed))
    print(json.dumps(seen))


asyncio.run(main())
