"""A task and a context belong to one caller under one tenant. To anyone else they do not exist."""

import uuid

import pytest
from a2a import types

from tests.acceptance.scenario import collect, reaches
from tests.agents.client import message, state
from tests.agents.forms import FORMS, JSONRPC

strangers = pytest.mark.parametrize(
    ("tenant", "caller"), [(JSONRPC, "bob"), ("twin", "alice")], ids=["another caller", "another tenant"]
)


def attempts(client, task_id):
    """Each operation that names a task."""
    sdk, context, config = client.sdk, client.context, {"task_id": task_id, "id": "hook"}
    hook = types.TaskPushNotificationConfig(url="https://hooks.invalid/", **config)
    return [
        lambda: client.get(task_id),
        lambda: client.cancel(task_id),
        lambda: collect(client.subscribe(task_id)),
        lambda: client.send(message(task_id=task_id)),
        lambda: collect(client.stream(message(task_id=task_id))),
        lambda: sdk.create_task_push_notification_config(hook, context=context),
        lambda: sdk.get_task_push_notification_config(
            types.GetTaskPushNotificationConfigRequest(**config), context=context
        ),
    ]


async def refusals(client, task_id):
    errors = []
    for attempt in attempts(client, task_id):
        with pytest.raises(types.TaskNotFoundError) as caught:
            await attempt()
        errors.append(str(caught.value).replace(task_id, "ID"))
    return errors


@strangers
@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_a_stranger_is_answered_as_if_there_were_no_such_task(client, dial, tenant, caller, form):
    stranger = await dial(tenant, form, caller)
    running = await reaches(client, (await client.start("wait")).id, "working")
    for task in (running, await client.send("ask"), await client.send("echo")):
        assert await refusals(stranger, task.id) == await refusals(stranger, str(uuid.uuid4()))
        assert await client.get(task.id) == task
    assert state(await client.cancel(running.id)) == "canceled"


@strangers
async def test_a_stranger_lists_nothing_of_it(client, dial, tenant, caller):
    task = await client.send("echo")
    stranger = await dial(tenant, caller=caller)
    assert task.id not in [listed.id for listed in (await stranger.list()).tasks]
    assert (await stranger.list(context_id=task.context_id)).total_size == 0


@strangers
@pytest.mark.parametrize("chosen", [False, True], ids=["minted", "chosen"])
async def test_the_same_context_id_is_another_conversation_at_the_agent(client, dial, agent, tenant, caller, chosen):
    context_id = (await client.send(message(context_id=str(uuid.uuid4()) if chosen else ""))).context_id
    ours, theirs = message(context_id=context_id), message(context_id=context_id)
    intrusion = await (await dial(tenant, caller=caller)).send(theirs)
    await client.send(ours)

    seen = [agent.deliveries(said.message_id)[0]["request"]["message"]["contextId"] for said in (ours, theirs)]
    assert len({context_id, *seen}) == 3
    assert intrusion.context_id == context_id
    assert (await client.list(context_id=context_id)).total_size == 2


async def test_the_agents_own_context_id_opens_nothing(client, dial, agent):
    ours = message(context_id=(await client.send("echo")).context_id)
    await client.send(ours)
    at_agent = agent.deliveries(ours.message_id)[0]["request"]["message"]["contextId"]
    theirs = message(context_id=at_agent)
    await (await dial(caller="bob")).send(theirs)
    assert agent.deliveries(theirs.message_id)[0]["request"]["message"]["contextId"] != at_agent


@strangers
async def test_a_reference_to_anothers_task_does_not_reach_the_agent(client, dial, agent, tenant, caller):
    private = await client.send("ask")
    answer = message(task_id=private.id)
    await client.send(answer)
    at_agent = agent.deliveries(answer.message_id)[0]["request"]["message"]["taskId"]

    said = message(reference_task_ids=[private.id, at_agent])
    await (await dial(tenant, caller=caller)).send(said)
    assert "referenceTaskIds" not in agent.deliveries(said.message_id)[0]["request"]["message"]
