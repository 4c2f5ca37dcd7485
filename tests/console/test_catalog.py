"""/-/agents, and the queries behind the console."""

import uuid

import pytest

from tests.console.conftest import KEYS, run_task
from tests.harness import eventually
from tests.service.calls import complete_at_once, request


async def read(gateway, caller, path, /, **query):
    status, body = await request(gateway, "GET", path, KEYS.get(caller, ""), params=query)
    return body if status == 200 else status


async def catalog(gateway, caller, **query):
    return {entry["name"]: entry for entry in (await read(gateway, caller, "/-/agents", **query))["agents"]}


async def listed(gateway, caller, /, **query):
    return [task["id"] for task in (await read(gateway, caller, "/-/console/api/tasks", **query))["tasks"]]


@pytest.fixture(scope="module", autouse=True)
async def _discovered(gateway):
    async def reached():
        return [entry["health"] for entry in (await catalog(gateway, "shop")).values()] == ["down", "up", "up"]

    await eventually(reached)


async def test_the_catalog_lists_only_what_the_caller_may_use(gateway):
    assert list(await catalog(gateway, "shop")) == ["absent", "books", "script"]
    assert list(await catalog(gateway, "rival")) == ["script"]
    assert await catalog(gateway, "rival", q="books") == {}
    assert await read(gateway, "nobody", "/-/agents") == 401


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ({"tag": "FINANCE"}, ["books"]),
        ({"tag": "fin"}, []),
        ({"skill": "invoices"}, ["books"]),
        ({"skill": "play", "tag": "finance"}, []),
        ({"q": "INVOICE accounts"}, ["books"]),
        ({"q": "invoice zebra"}, []),
        ({"q": "absent"}, ["absent"]),
    ],
)
async def test_the_catalog_is_searched_by_tag_skill_and_text(gateway, query, names):
    assert list(await catalog(gateway, "shop", **query)) == names


async def test_a_skill_that_needs_a_scope_is_neither_shown_nor_found_without_it(gateway):
    assert [skill["id"] for skill in (await catalog(gateway, "shop"))["books"]["skills"]] == ["invoices"]
    assert await catalog(gateway, "shop", q="refunds") == {}
    assert list(await catalog(gateway, "pager", q="refunds")) == ["books"]


async def test_only_an_operator_learns_where_agents_are(gateway, books):
    assert str(books.port) not in str(await catalog(gateway, "shop"))
    seen = await catalog(gateway, "ops")
    assert str(books.port) in seen["books"]["replicas"][0]["name"]
    assert seen["absent"]["replicas"][0]["problem"]


async def test_a_caller_lists_its_own_tasks_and_an_operator_everyones_at_its_agents(gateway):
    context = str(uuid.uuid4())
    mine, theirs = [(await run_task(gateway, caller, "hi", context=context))["id"] for caller in ("shop", "rival")]
    for caller, expected in {"shop": [mine], "rival": [theirs], "ops": [theirs, mine], "narrow": []}.items():
        assert await listed(gateway, caller, id=context) == expected
        assert [id for id in await listed(gateway, caller) if id in (mine, theirs)] == expected
        assert await listed(gateway, caller, id=theirs) == [id for id in expected if id == theirs]
    assert await listed(gateway, "ops", id=context, caller="shop") == [mine]
    assert await listed(gateway, "rival", agent="books") == []
    assert await read(gateway, "shop", "/-/console/api/tasks", caller="rival") == 403


async def test_only_an_operator_reads_anothers_events_and_that_is_audited(gateway):
    task = await run_task(gateway, "shop", "for my eyes")
    readers = ("ops", "rival", "narrow", "nobody")
    page, *refusals = [
        await read(gateway, each, "/-/console/api/events", agent="script", task=task["id"]) for each in readers
    ]
    assert refusals == [403, 404, 401]
    assert (page["events"][0]["task"]["id"], len(page["events"])) == (task["id"], page["last"])
    assert await read(gateway, "shop", "/-/console/api/webhooks") == 403

    def inspections():
        return [line for line in gateway.records("audit") if line["operation"] == "InspectTask"]

    await eventually(lambda: ("ops", task["id"]) in [(line["caller"], line["task"]) for line in inspections()])


async def test_pages_of_tasks_span_agents_without_a_gap_or_a_repeat(gateway, books):
    complete_at_once(books)
    made = [(await run_task(gateway, "pager", "hi", "books" if n % 20 else "script"))["id"] for n in range(53)]
    failed = (await run_task(gateway, "pager", "fail"))["id"]
    first = await read(gateway, "pager", "/-/console/api/tasks", state="TASK_STATE_COMPLETED")
    last = first["tasks"][-1]
    rest = await listed(gateway, "pager", before=last["updatedAt"], beforeId=last["id"])
    assert first["more"]
    assert [task["id"] for task in first["tasks"]] + rest == made[::-1]
    assert await listed(gateway, "pager", state="TASK_STATE_FAILED") == [failed]


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("/-/agents", {"q": "x" * 257}),
        ("/-/console/api/tasks", {"id": "a\0b"}),
        ("/-/console/api/tasks", {"state": "asleep"}),
        ("/-/console/api/tasks", {"before": "yesterday"}),
        ("/-/console/api/events", {"agent": "script"}),
        ("/-/console/api/events", {"agent": "script", "task": "t", "after": "9" * 12}),
    ],
)
async def test_a_bad_query_is_refused(gateway, path, query):
    assert await read(gateway, "ops", path, **query) == 400
