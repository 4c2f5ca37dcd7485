"""The delegation step of a CrewAI agent that has an `A2AClientConfig`: `crewai_client.py PORT`."""

from collections import defaultdict

from calls import serve
from crewai.a2a.auth import BearerTokenAuth
from crewai.a2a.updates import PollingConfig, StreamingConfig
from crewai.a2a.utils.delegation import aexecute_a2a_delegation

WELL_KNOWN = "/.well-known/agent-card.json"
conversations = defaultdict(dict)


async def perform(call):
    result = await aexecute_a2a_delegation(
        call.url if call.card_path == WELL_KNOWN else call.url + call.card_path,
        BearerTokenAuth(token=call.key),
        timeout=120,
        task_description=call.text,
        updates=StreamingConfig() if call.op == "stream" else PollingConfig(interval=0.2),
        **conversations[call.conversation],
    )
    state, history = result["status"].value, result["history"]
    if history:  # as CrewAI's own loop does, the next turn takes its ids from the latest message
        task_id = history[-1].task_id if state == "input-required" else None
        conversations[call.conversation] = {"context_id": history[-1].context_id, "task_id": task_id}
    yield {"text": result.get("result") or result.get("error") or "", "state": state}


serve(perform)
