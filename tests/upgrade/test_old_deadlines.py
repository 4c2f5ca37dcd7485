"""Release 0.1.0 stored no deadlines, and `timeouts.input` still applies to the tasks that it left waiting."""

from tests.durability.wire import Wire, reason
from tests.harness import eventually
from tests.upgrade import recording


async def test_a_task_that_was_left_waiting_gets_the_input_deadline(http, postgres, start_gateway, stub, receiver):
    database, tasks = postgres.database(migrated=False), recording.facts()["tasks"]
    await recording.restore(database)
    recording.remember(stub)
    config = recording.config(stub.url, timeouts={"input": 1}, **recording.PATIENT)
    gateway = start_gateway(config | {"lease": 1.5}, database)
    client = Wire(http, f"{gateway.url}/main", recording.KEYS["shop"])

    for name in ("input-required", "input-required long", "auth-required"):
        assert "timeouts.input" in reason(await client.wait_for_state(tasks[name]["id"], "canceled"))
        theirs = await stub.task_with(name)
        await eventually(lambda theirs=theirs: theirs.state == "canceled", 10)
    await receiver.until("waiting", "canceled")
    assert await client.get(tasks["completed"]["id"]) == tasks["completed"]["task"]
