"""Google Agent Engine's `A2aAgent`, served as its runtime serves it: `agentengine_agent.py PORT`."""

import sys

import uvicorn
from a2a.types import AgentSkill
from agentplatform.frameworks.a2a import A2aAgent, create_agent_card
from sdk_agent import Executor
from starlette.applications import Starlette

port = int(sys.argv[1])
skill = AgentSkill(id="play", name="Play", description="Plays the script.", tags=["test"])
card = create_agent_card("Agent Engine", "A scripted agent.", [skill])
agent = A2aAgent(agent_card=card, agent_executor_builder=Executor, extended_agent_card=card)
agent.set_up()
card.supported_interfaces[0].url = f"http://127.0.0.1:{port}/a2a"  # set_up names Google's host
uvicorn.run(Starlette(routes=agent.rest_routes), port=port, log_level="warning")
