"""An agent on a2a-sdk 1.x, on all three bindings: `sdk_agent.py HTTP_PORT GRPC_PORT`."""

import asyncio
import sys
from base64 import b64encode
from collections import Counter

import grpc
import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part, a2a_pb2_grpc
from gate import count
from starlette.applications import Starlette

turns = Counter()


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        turns[context.context_id] += 1
        match context.get_user_input().split():
            case ["count" | "hold", *gate]:
                async for token in count(*gate):
                    await task.add_artifact([Part(text=token)], "count", append=token != "one ")
            case ["remember"]:
                await task.add_artifact([Part(text=f"turn {turns[context.context_id]}")])
            case ["ask", *_]:
                await task.requires_input(task.new_agent_message([Part(text="Which one?")]))
                return
            case ["raise"]:
                raise RuntimeError("ledger is locked")
            case ["show"]:
                file = context.message.parts[1]
                await task.add_artifact([Part(text=b64encode(file.raw).decode()), file])
            case _:
                await task.add_artifact([*context.message.parts])
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def main(http_port, grpc_port):
    url = f"http://127.0.0.1:{http_port}"
    addresses = {"JSONRPC": f"{url}/", "HTTP+JSON": url, "GRPC": f"127.0.0.1:{grpc_port}"}
    card = AgentCard(
        name="Python 1.x",
        description="A scripted agent.",
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(protocol_binding=binding, url=at, protocol_version="1.0")
            for binding, at in addresses.items()
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[{"id": "play", "name": "Play", "description": "Plays the script.", "tags": ["test"]}],
    )
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
    server = grpc.aio.server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
    server.add_insecure_port(addresses["GRPC"])
    await server.start()
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/"), *create_rest_routes(handler)]
    await uvicorn.Server(uvicorn.Config(Starlette(routes=routes), port=http_port, log_level="warning")).serve()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
