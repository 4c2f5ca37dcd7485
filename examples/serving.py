"""The SDK's usual set-up: one executor behind JSON-RPC, with its tasks in memory."""

import os
import sys

import uvicorn
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette


class Cancelable(AgentExecutor):
    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def serve(executor: AgentExecutor, name: str, skill: AgentSkill, *, streaming: bool, default_port: int) -> None:
    """Serve until interrupted, on the port that the command line names, if it names one."""
    port = int(sys.argv[1]) if sys.argv[1:] else default_port
    card = AgentCard(
        name=name,
        description=skill.description,
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=f"http://127.0.0.1:{port}/", protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities=AgentCapabilities(streaming=streaming),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain", "application/json"],
        skills=[skill],
    )
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    host = os.environ.get("EXAMPLE_HOST", "127.0.0.1")  # in a container, 0.0.0.0
    uvicorn.run(app, host=host, port=port, log_level="warning", timeout_graceful_shutdown=1)
