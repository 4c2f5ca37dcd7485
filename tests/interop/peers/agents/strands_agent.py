"""A Strands agent under `A2AServer`: `strands_agent.py [compliant] PORT`."""

import sys

from openai import AsyncOpenAI
from strands import Agent, ToolContext, tool
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer

model = OpenAIModel(client=AsyncOpenAI(), model_id="scripted")


@tool(context=True)
def choose(question: str, tool_context: ToolContext) -> str:
    """Ask the user."""
    return tool_context.interrupt("choice", reason=question)


def new_agent(_context_id):
    return Agent(model, name="Strands", description="A scripted agent.", tools=[choose], callback_handler=None)


if __name__ == "__main__":
    compliant = "compliant" in sys.argv
    server = A2AServer(agent_factory=new_agent, port=int(sys.argv[-1]), enable_a2a_compliant_streaming=compliant)
    server.serve(log_level="warning")
