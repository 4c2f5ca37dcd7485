"""A Strands agent in Bedrock AgentCore's container contract: `agentcore_agent.py PORT`."""

import sys

from bedrock_agentcore.runtime import serve_a2a
from strands.multiagent.a2a.executor import StrandsA2AExecutor
from strands_agent import new_agent

serve_a2a(StrandsA2AExecutor(agent_factory=new_agent), host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
