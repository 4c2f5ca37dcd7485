"""A CrewAI agent behind a2a-sdk 0.3's server: `crewai_agent.py PORT`."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from crewai import LLM, Agent
from crewai.a2a import A2AServerConfig
from crewai.a2a.utils import task

port = int(sys.argv[1])
model = LLM("scripted", provider="openai")


def new_agent():
    """An agent holds the state of the task that it runs, so each task gets its own."""
    return Agent(role="Clerk", goal="Answer", backstory="None", llm=model, max_retry_limit=0, a2a=A2AServerConfig())


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        await task.execute(new_agent(), context, event_queue)

    async def cancel(self, context, event_queue):
        await task.cancel(context, event_queue)


card = new_agent().to_agent_card(f"http://127.0.0.1:{port}/")
app = A2AStarletteApplication(card, DefaultRequestHandler(Executor(), InMemoryTaskStore())).build()
loop = asyncio.new_event_loop()
loop.set_default_executor(ThreadPoolExecutor(100))  # every task that waits at a gate holds a thread
loop.run_until_complete(uvicorn.Server(uvicorn.Config(app, port=port, log_level="warning")).serve())
