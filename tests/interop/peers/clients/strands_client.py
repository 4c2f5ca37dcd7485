"""Strands' `A2AAgent`, which always streams and keeps no conversation: `strands_client.py PORT`."""

from base64 import b64decode

from a2a.client import ClientConfig
from calls import authorized, serve
from strands.agent.a2a_agent import A2AAgent


async def perform(call):
    prompt = [{"text": call.text}]
    if call.file:
        prompt.append({"image": {"format": "png", "source": {"bytes": b64decode(call.file)}}})
    agent = A2AAgent(call.url, client_config=ClientConfig(httpx_client=authorized(call.key)))
    result = await agent.invoke_async(prompt)
    yield {"text": str(result), "state": result.state.get("a2a_task_state")}


serve(perform)
