"""One task over three bindings, and after both the gateway and its agent have restarted."""

import pytest
from a2a.types import TaskNotFoundError

from tests.acceptance.scenario import KEYS, collect, streamed_text
from tests.agents.client import connect, message, state, text
from tests.agents.forms import GRPC, JSONRPC, REST
from tests.agents.scripted import ScriptedAgent


async def test_a_task_crosses_bindings_and_outlives_gateway_and_agent(start_gateway):
    with ScriptedAgent() as agent:
        callers = {name: {"api_key": key, "agents": "*"} for name, key in KEYS.items()}
        agents = {"shop": agent.url(), "twin": agent.url()}
        gateway = start_gateway({"agents": agents, "callers": callers, "shutdown_grace": 2})

        def dial(form, tenant="shop", caller="alice"):
            return connect(f"{gateway.url}/{tenant}/", form, key=KEYS[caller])

        async with dial(GRPC) as starter, dial(REST) as follower, dial(JSONRPC) as canceler:
            asked = await starter.send("ask")
            task = await starter.start("chunks 3; wait")
            stream = follower.subscribe(task.id)
            seen = [await anext(stream)]
            while streamed_text(seen) != "0 1 2 ":
                seen.append(await anext(stream))
            canceled = await canceler.cancel(task.id)
            assert state((await collect(stream))[-1]) == state(canceled) == "canceled"
            assert (text(*canceled.history), text(*canceled.artifacts)) == ("chunks 3; wait", "0 1 2 ")

        agent.kill()
        gateway.stop()
        agent.start()
        gateway.start()

        for form in (GRPC, REST, JSONRPC):
            async with dial(form) as client:
                assert await client.get(task.id) == canceled
        for tenant, caller in (("shop", "bob"), ("twin", "alice")):
            async with dial(JSONRPC, tenant, caller) as stranger:
                with pytest.raises(TaskNotFoundError):
                    await stranger.get(task.id)
        async with dial(JSONRPC) as client:
            assert state(await client.send(message(context_id=task.context_id))) == "completed"
            # The agent has forgotten its question, which must not leave the task stuck for good.
            assert state(await client.cancel(asked.id)) in ("canceled", "failed")
