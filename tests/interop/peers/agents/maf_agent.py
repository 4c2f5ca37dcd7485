"""A Microsoft Agent Framework agent: `maf_agent.py [stream] PORT`."""

import sys

import uvicorn
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient
from agent_framework_a2a import A2AExecutor
from starlette.applications import Starlette

port = int(sys.argv[-1])
card = AgentCard(
    name="Agent Framework",
    description="A scripted agent.",
    version="1.0.0",
    supported_interfaces=[
        AgentInterface(protocol_binding="JSONRPC", url=f"http://127.0.0.1:{port}/", protocol_version="1.0")
    ],
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[{"id": "play", "name": "Play", "description": "Plays the script.", "tags": ["test"]}],
)
executor = A2AExecutor(Agent(OpenAIChatCompletionClient(model="scripted")), stream="stream" in sys.argv)
handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)
routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]
uvicorn.run(Starlette(routes=routes), port=port, log_level="warning")
