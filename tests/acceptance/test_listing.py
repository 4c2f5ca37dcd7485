"""ListTasks, and how much history each operation shows."""

import asyncio
import uuid

import pytest
from a2a.types import InvalidParamsError, TaskState

from tests.acceptance.scenario import collect
from tests.agents import raw as say
from tests.agents.client import message, text
from tests.agents.forms import FORMS, JSONRPC, JSONRPC_03

each_lister = pytest.mark.parametrize("form", FORMS[:3], ids=str)


async def conversation(client, *scripts):
    """The filter for a new context, and its tasks, newest first."""
    context = {"context_id": str(uuid.uuid4())}
    return context, [await client.send(message(script, **context)) for script in scripts][::-1]


def ids(tasks):
    return [task.id for task in tasks]


@each_lister
async def test_each_filter_narrows_the_list(dial, register, agent, form):
    client = await dial(register(agent.url(JSONRPC)), form)
    assert (await client.list()).total_size == 0
    context, tasks = await conversation(client, "echo", "ask", "fail", "echo")
    _, [other] = await conversation(client, "echo")
    completed = {"status": TaskState.TASK_STATE_COMPLETED}
    since = {"status_timestamp_after": tasks[1].status.timestamp}

    for filters, expected in [
        ({}, [other, *tasks]),
        (context, tasks),
        (completed, [other, tasks[0], tasks[3]]),
        ({"status": TaskState.TASK_STATE_INPUT_REQUIRED}, [tasks[2]]),
        (since, [other, *tasks[:2]]),
        (context | completed | since, tasks[:1]),
    ]:
        page = await client.list(**filters)
        assert (ids(page.tasks), page.total_size, page.next_page_token) == (ids(expected), len(expected), "")


@each_lister
async def test_pages_hold_each_task_once_while_new_tasks_arrive(dial, form):
    client = await dial(form=form)
    context, tasks = await conversation(client, *["echo"] * 6)
    pages = [await client.list(page_size=2, **context)]
    assert (pages[0].total_size, pages[0].page_size) == (6, 2)
    while token := pages[-1].next_page_token:
        await client.send(message(**context))
        pages.append(await client.list(page_size=2, page_token=token, **context))
    assert [ids(page.tasks) for page in pages] == [ids(tasks[:2]), ids(tasks[2:4]), ids(tasks[4:])]


async def test_a_task_that_changes_moves_to_the_top(client):
    context, [newer, older] = await conversation(client, "ask", "echo")
    await client.send(message(task_id=older.id))
    assert ids((await client.list(**context)).tasks) == [older.id, newer.id]


async def test_a_page_holds_fifty_unless_told(client):
    context, _ = await conversation(client, "echo")
    await asyncio.gather(*(client.send(message(**context)) for _ in range(50)))
    first = await client.list(**context)
    rest = await client.list(page_token=first.next_page_token, **context)
    assert (len(first.tasks), first.total_size) == (50, 51)
    assert len({*ids(first.tasks), *ids(rest.tasks)}) == 51


@each_lister
async def test_artifacts_are_listed_only_on_request_even_while_they_grow(dial, form):
    client = await dial(form=form)
    context, _ = await conversation(client, "echo")
    events = client.stream(message("chunks 2; wait", **context))
    running = (await anext(events)).task
    while text((await anext(events)).artifact_update.artifact) != "1 ":
        pass
    for include, expected in ((False, ["", ""]), (True, ["0 1 ", "echo"])):
        page = await client.list(include_artifacts=include, **context)
        assert [text(*task.artifacts) for task in page.tasks] == expected
    await client.cancel(running.id)
    await collect(events)


@each_lister
@pytest.mark.parametrize(
    ("field", "value", "name"),
    [
        ("page_size", 0, "pageSize"),
        ("page_size", 101, "pageSize"),
        ("page_token", "not a token", "pageToken"),
        ("history_length", -1, "historyLength"),
    ],
)
async def test_a_bad_parameter_is_named(dial, form, field, value, name):
    with pytest.raises(InvalidParamsError, match=name):
        await (await dial(form=form)).list(**{field: value})


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_history_length_keeps_the_newest_messages(dial, form):
    client = await dial(form=form)
    asked = await client.send("ask")
    task = await client.send(message("this one", task_id=asked.id), history_length=2)
    whole = ["ask", "Which one?", "this one"]
    assert [*map(text, task.history)] == whole[1:]

    # 0.3's protobuf cannot tell zero from unset.
    zero = {0: []} if form.version == "1.0" else {}
    for length, expected in ({None: whole, 1: whole[2:], 9: whole} | zero).items():
        assert [*map(text, (await client.get(task.id, history_length=length)).history)] == expected
        if zero:
            [listed] = (await client.list(context_id=task.context_id, history_length=length)).tasks
            assert [*map(text, listed.history)] == expected


async def test_history_length_trims_the_task_that_opens_a_stream(client):
    events = await collect(client.stream("echo", history_length=0))
    assert not events[0].task.history
    assert len((await client.get(events[0].task.id)).history) == 1


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_the_agent_gets_the_output_modes_but_not_the_clients_history_length(stage, version):
    raw, client = await stage(version, streaming=False, form=JSONRPC_03)
    sending = asyncio.create_task(client.send("echo", history_length=77, accepted_output_modes=["image/png"]))
    call = await raw.next()
    configuration = call.params["configuration"]
    assert configuration["acceptedOutputModes"] == ["image/png"]
    assert configuration.get("historyLength") != 77
    assert configuration["blocking"] if version == "0.3" else not configuration.get("returnImmediately")
    call.reply({"task": say.task("t", "completed")})
    await sending
