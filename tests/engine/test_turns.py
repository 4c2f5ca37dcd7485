import asyncio
from datetime import UTC, datetime

import pytest

from gateway.protocol.errors import A2AError, OutcomeUnknownError, Reason, UnreachableError
from gateway.protocol.model import Artifact, CancelTaskRequest, ListTasksRequest, Part, StreamResponse, TaskState
from tests.engine.conftest import ask, chunk, read_all, said, status, task
from tests.harness import eventually, sql

WORKING, ASKING, DONE = TaskState.WORKING, TaskState.INPUT_REQUIRED, TaskState.COMPLETED


async def test_a_direct_reply_leaves_no_task_and_is_replayed_by_its_key(replica, played, database):
    played.play([StreamResponse(message=said("hello", task_id="theirs", context_id="their-context"))])
    request = ask()
    reply = await replica.send(request, idempotency_key="k")
    assert (reply.parts[0].text, reply.task_id) == ("hello", "")
    assert await replica.send(request, idempotency_key="k") == reply
    assert len(played.sent) == 1
    assert not sql(database, "SELECT 1 FROM tasks UNION ALL SELECT 1 FROM runs")
    with pytest.raises(A2AError, match="other content"):
        await replica.send(ask("else"), idempotency_key="k")


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (UnreachableError("down"), Reason.UNAVAILABLE),
        (A2AError(Reason.RATE_LIMITED, "busy"), Reason.RATE_LIMITED),
    ],
)
async def test_a_key_is_free_again_when_the_agent_did_not_take_the_message(replica, played, error, reason):
    played.play(error, [task(DONE, said("done"))])
    request = ask()
    with pytest.raises(A2AError) as refused:
        await replica.send(request, idempotency_key="k")
    assert refused.value.reason is reason
    assert (await replica.send(request, idempotency_key="k")).status.state is DONE


@pytest.mark.parametrize("headers", [{}, {"idempotency_key": "k"}], ids=["same-content", "same-key"])
@pytest.mark.parametrize("later_turn", [False, True], ids=["first", "follow-up"])
async def test_twins_on_two_replicas_run_once(start_replica, played, headers, later_turn):
    one, other = await start_replica(), await start_replica()
    request = ask()
    if later_turn:
        played.play([task(ASKING, said("which?"))])
        request = ask(task_id=(await one.send(ask())).id)
    played.play([task(WORKING)])
    streams = await asyncio.gather(
        *[side.engine.stream(side.admitted(**headers), request) for side in (one, other) * 2]
    )
    played.play([chunk("x"), status(DONE)])
    ends = [(await read_all(stream))[-1] for stream in streams]
    assert {end.json for end in ends} == {ends[0].json}
    assert ends[0].state is DONE
    assert len(played.sent) == 1 + later_turn


async def test_a_second_message_waits_for_the_context_to_be_named(replica, played):
    first = await replica.send(ask(immediate=True))
    second = asyncio.create_task(replica.send(ask(context_id=first.context_id)))
    await eventually(lambda: replica.engine.running_by_tenant["billing"] == 2)
    played.play([task(DONE, said("one"))], [task(DONE, said("two"), id="second")])
    assert (await second).context_id == first.context_id
    assert [request.message.context_id for request in played.sent] == ["", "their-context"]


async def test_a_lost_reply_is_found_in_the_context_or_fails_the_task(replica, played):
    played.play(OutcomeUnknownError("cut"))
    lost = await replica.send(ask())
    assert lost.status.state is TaskState.FAILED
    assert "not sent again" in lost.status.message.parts[0].text

    played.play([task(DONE, said("one"))], OutcomeUnknownError("cut"))
    request = ask(context_id=(await replica.send(ask())).context_id)
    played.snapshot = task(DONE, said("found"), id="second", history=[request.message])
    assert (await replica.send(request)).status.message.parts[0].text == "found"
    assert len(played.sent) == 3


async def test_a_refused_follow_up_that_was_acknowledged_restores_the_question(replica, played):
    played.play([task(ASKING, said("which?"))], A2AError(Reason.INVALID_PARAMS, "no such hotel"))
    asking = await replica.send(ask())
    assert (await replica.send(ask(task_id=asking.id, immediate=True))).status.state is WORKING
    await eventually(lambda: not replica.engine.running_by_tenant)
    await replica.store.flush()
    after = await replica.get(asking.id)
    assert (after.status.state, after.status.message) == (ASKING, asking.status.message)
    assert "no such hotel" in after.history[-1].parts[0].text


async def test_a_refusal_after_a_stale_snapshot_leaves_the_task_as_it_was(replica, played):
    question = said("which?")
    played.play([task(ASKING, question)])
    asking = await replica.send(ask())
    played.play([task(ASKING, question)], A2AError(Reason.INVALID_PARAMS, "no such hotel"))
    with pytest.raises(A2AError, match="no such hotel"):
        await replica.send(ask(task_id=asking.id))
    assert await replica.get(asking.id) == asking


async def test_a_turn_that_brings_an_artifact_and_no_new_status_still_ends(replica, played, monkeypatch):
    monkeypatch.setattr("gateway.engine.run.machine.following.LINGER", 0.05)
    played.snapshot = task(ASKING, said("more?"))
    played.snapshot.task.status.timestamp = datetime.now(UTC)
    played.play([played.snapshot], [chunk("draft")], None)
    answered = await replica.send(ask(task_id=(await replica.send(ask())).id))
    assert (answered.status.state, answered.artifacts[0].parts[0].text) == (ASKING, "draft")


async def test_the_same_question_with_a_new_timestamp_is_the_turns_outcome(replica, played):
    question, task_id = said("which?"), ""
    for second in range(2):
        played.snapshot = task(ASKING, question)
        played.snapshot.task.status.timestamp = datetime(2030, 1, 1, second=second, tzinfo=UTC)
        played.play([played.snapshot], *[None] * second)
        answered = await replica.send(ask(task_id=task_id))
        task_id = answered.id
    assert (answered.status.state, len(answered.history)) == (ASKING, 3)


async def test_a_follow_up_that_came_too_late_gets_the_agents_refusal(replica, played):
    played.play([task(WORKING)])
    stream = await replica.engine.stream(replica.admitted(), ask())
    late = asyncio.create_task(replica.send(ask(task_id=stream.task_id)))
    await eventually(lambda: len(played.sent) == 2)
    played.play([chunk("x"), status(DONE)])
    assert (await read_all(stream))[-1].state is DONE
    played.play(A2AError(Reason.UNSUPPORTED_OPERATION, "too late"))
    with pytest.raises(A2AError, match="too late"):
        await late


async def test_a_cancel_reaches_the_owner_from_another_replica(start_replica, played):
    owner, other = await start_replica(), await start_replica()
    played.play([task(WORKING)])
    stream = await owner.engine.stream(owner.admitted(), ask())
    task_id = (await stream.read())[0].response.task.id
    played.snapshot = task(TaskState.CANCELED)
    canceled = await other.engine.cancel(other.admitted(), CancelTaskRequest(id=task_id))
    assert canceled.status.state is TaskState.CANCELED
    assert [event.state for event in await read_all(stream)] == [TaskState.CANCELED]


async def test_a_drained_replica_hands_over_and_still_answers_its_blocking_send(start_replica, played):
    leaving, _ = await start_replica(), await start_replica()
    await eventually(lambda: not leaving.store.alone)
    played.play([task(WORKING), chunk("a")], None)
    played.snapshot = task(WORKING)
    sending = asyncio.create_task(leaving.send(ask()))
    await eventually(lambda: played.sent)
    draining = asyncio.create_task(leaving.engine.drain(30))
    await eventually(lambda: not leaving.engine.running_by_tenant)
    played.snapshot = task(DONE, artifacts=[Artifact(artifact_id="a", parts=[Part(text="a"), Part(text="b")])])
    await draining
    assert [part.text for part in (await sending).artifacts[0].parts] == ["a", "b"]


async def test_a_row_that_postgres_refuses_fails_only_its_own_task(replica, played, database):
    sql(database, "ALTER TABLE events ADD CHECK (position('poison'::bytea IN payload) = 0)")
    played.play(*[[task(WORKING), chunk("poison" if n == 3 else "fine"), status(DONE)] for n in range(8)])
    results = await asyncio.gather(*[replica.send(ask()) for _ in range(8)], return_exceptions=True)
    (refused,) = [result for result in results if isinstance(result, A2AError)]
    assert "could not store" in refused.message
    assert [result.status.state for result in results if result is not refused] == [DONE] * 7


async def test_a_page_of_huge_tasks_is_cut_short(replica, played):
    for _ in range(4):
        played.play([task(WORKING), chunk("x" * 9_000_000), status(DONE)])
        await replica.send(ask())
    first = await replica.engine.list(replica.admitted(), ListTasksRequest(include_artifacts=True))
    rest = ListTasksRequest(include_artifacts=True, page_token=first.next_page_token)
    second = await replica.engine.list(replica.admitted(), rest)
    assert (len(first.tasks), len(second.tasks), second.next_page_token, second.total_size) == (2, 2, "", 4)
    assert len((await replica.engine.list(replica.admitted(), ListTasksRequest())).tasks) == 4


async def test_a_task_that_cannot_be_read_is_not_taken_up_for_ever(replica, played, database, caplog):
    played.play([task(ASKING, said("which?"))])
    asking = await replica.send(ask())
    sql(database, "UPDATE tasks SET link = 'garbled'")
    sending = asyncio.create_task(replica.send(ask(task_id=asking.id)))
    await eventually(lambda: "A run broke" in caplog.messages and not replica.engine.running_by_tenant, 5)
    sending.cancel()
    await asyncio.gather(sending, return_exceptions=True)
    assert caplog.messages.count("A run broke") <= 10  # twice for each time that the message is routed


async def test_a_refusal_names_a_referenced_task_by_the_gateways_id(replica, played):
    played.play([task(DONE, said("done"), id="their-first")], A2AError(Reason.INVALID_PARAMS, "their-first is gone"))
    first = await replica.send(ask())
    with pytest.raises(A2AError, match=f"^{first.id} is gone"):
        await replica.send(ask(reference_task_ids=[first.id]))


async def test_a_cancel_that_loses_to_completion_names_the_task(replica, played):
    played.play([task(ASKING, said("which?"))])
    asking, played.snapshot = await replica.send(ask()), task(DONE, said("done"))
    with pytest.raises(A2AError) as refused:
        await replica.engine.cancel(replica.admitted(), CancelTaskRequest(id=asking.id))
    assert (refused.value.reason, refused.value.metadata) == (Reason.TASK_NOT_CANCELABLE, {"taskId": asking.id})


async def test_a_subscription_that_opens_during_a_takeover_misses_nothing(start_replica, played, monkeypatch):
    leaving, taker = await start_replica(), await start_replica()
    await eventually(lambda: not leaving.store.alone)
    played.play([task(WORKING)])
    sender = await leaving.engine.stream(leaving.admitted(), ask())
    read, has_read, taken = taker.store.task, asyncio.Event(), asyncio.Event()

    async def slow_read(key, caller=None):
        stored = await read(key, caller)
        if caller:  # the subscriber's
            has_read.set()
            await taken.wait()
        return stored

    async def no_refresh(keys):
        return ()

    monkeypatch.setattr(taker.store, "task", slow_read)
    monkeypatch.setattr(taker.engine._hub, "refresh", no_refresh)
    opening = asyncio.create_task(taker.subscribe(sender.task_id))
    await has_read.wait()
    played.snapshot = task(WORKING)
    played.play([chunk("last words")])
    while (await sender.read())[-1].seq < 2:
        pass
    sender.close()
    await leaving.engine.drain(0)
    await eventually(lambda: any(run.owned for run in taker.engine._runs.local.values()))
    taken.set()
    stream = await opening
    assert [event.seq for _ in range(2) for event in await asyncio.wait_for(stream.read(), 5)] == [1, 2]
    stream.close()
