"""An agent on a2a-sdk 0.3, on all three bindings: `sdk03_agent.py HTTP_PORT GRPC_PORT`."""

import asyncio
import sys
from collections import Counter

import grpc
import uvicorn
from a2a.grpc import a2a_pb2_grpc
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part, TextPart
from a2a.utils import new_task
from gate import count

turns = Counter()


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        turns[context.context_id] += 1
        match context.get_user_input().split():
            case ["count" | "hold", *gate]:
                async for token in count(*gate):
                    await task.add_artifact([Part(TextPart(text=token))], "count", append=token != "one ")
            case ["remember"]:
                await task.add_artifact([Part(TextPart(text=f"turn {turns[context.context_id]}"))])
            case ["raise"]:
                raise RuntimeError("ledger is locked")
            case ["ask", *_]:
                await task.requires_input(task.new_agent_message([Part(TextPart(text="Which one?"))]), final=True)
                return
            case ["wait"]:
                await asyncio.Event().wait()
            case ["chunks", total]:
                for number in range(int(total)):
                    await task.add_artifact([Part(TextPart(text=f"{number} "))], "chunks", append=number > 0)
            case ["show"]:
                file = context.message.parts[1]
                await task.add_artifact([Part(TextPart(text=file.root.file.bytes)), file], "shown")
            case _:
                await task.add_artifact(context.message.parts, "echo")
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def main(http_port, grpc_port):
    card = AgentCard(
        name="Python 0.3",
        description="A scripted agent.",
        version="1.0.0",
        url=f"http://localhost:{http_port}/",
        additional_interfaces=[
            AgentInterface(transport="HTTP+JSON", url=f"http://localhost:{http_port}/rest"),
            AgentInterface(transport="GRPC", url=f"localhost:{grpc_port}"),
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text"],
        default_output_modes=["text"],
        skills=[],
    )
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore())
    server = grpc.aio.server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(card, handler), server)
    server.add_insecure_port(f"127.0.0.1:{grpc_port}")
    await server.start()
    app = A2AStarletteApplication(card, handler).build()
    app.mount("/rest", A2ARESTFastAPIApplication(card, handler).build())
    await uvicorn.Server(uvicorn.Config(app, port=http_port, log_level="warning")).serve()


asyncio.run(main(*map(int, sys.argv[1:])))
