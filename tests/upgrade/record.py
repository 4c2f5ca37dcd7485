"""Make the recording: `python -m tests.upgrade.record CHECKOUT`, with a checkout of release 0.1.0 (commit 6d35d2e).

It runs that release, brings tasks to every state and stage, kills it, and dumps its database with `pg_dump`.
Each task goes by the text of its first message.
"""

import asyncio
import gzip
import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from tests.agents import raw
from tests.agents.raw import RawCall
from tests.agents.stub import StubAgent, StubTask, text_of
from tests.durability.receiver import Receiver
from tests.durability.wire import TERMINAL, RpcError, Wire, sending, session, state
from tests.harness import Gateway, Postgres, eventually, require_program, sql
from tests.upgrade import recording

STATES = (*TERMINAL, "input-required", "auth-required", "working")
RICH = {
    "parts": [{"text": "rich \0 ü 🙂"}, {"data": {"n": [1, 2.5, None]}}, {"raw": "AAH/", "filename": "a.bin"}],
    "metadata": {"trace": {"depth": 2}},
}


class Agent(StubAgent):
    """A text begins with the state that its task goes to. Its other words say what is odd about it."""

    def reset(self) -> None:
        super().reset()
        self.work = self._work
        self.answers["cancel"] = lambda call: None if self._says(call, "canceling") else self.cancel(call)

    def send(self, call: RawCall) -> None:
        message = call.params["message"]
        words = message["parts"][0]["text"].split()
        if "rich" in words:
            call.reply({"task": raw.task("rich", "completed", artifacts=[{"artifactId": "a", **RICH}])})
        elif "message" in words:
            call.reply({"message": raw.agent_message("Hello")})
        elif "refused" in words:
            call.error(-32005, "no such content type")
        elif "unanswered" in words:
            self.task_for(call).take(message)
        elif "lost" not in words:
            super().send(call)

    def _says(self, call: RawCall, word: str) -> bool:
        return word in text_of(self.kept[call.params["id"]].json["history"][0])

    def _work(self, task: StubTask, text: str) -> None:
        for n in range(40 if "long" in text else 2):
            task.add(f"{n} ")
            time.sleep(0.01)  # a commit for each, so that a long task gets a snapshot
        task.set(text.split()[0], f"It is {text}")


class Recorder:
    def __init__(self, http, gateway: Gateway, agent: Agent, away: Agent, receiver: Receiver) -> None:
        self.http, self.gateway, self.agent, self.away, self.receiver = http, gateway, agent, away, receiver
        self.tasks: dict[str, dict] = {}
        self.keyed: dict[str, dict] = {}
        self.open_calls: list[asyncio.Task] = []

    def wire(self, tenant: str = "main") -> Wire:
        return Wire(self.http, f"{self.gateway.url}/{tenant}", recording.KEYS["shop"])

    async def start(self, text: str, tenant: str = "main", until: str = "", **fields: object) -> str:
        task_id = (await self.wire(tenant).start(text, **fields))["id"]
        self.tasks[text] = {"tenant": tenant, "id": task_id}

        async def has_arrived() -> bool:
            return state(await self.wire(tenant).get(task_id)) == (until or text.split()[0])

        await eventually(has_arrived)
        return task_id

    async def send_with_key(self, key: str, request: dict) -> None:
        try:
            reply = await self.wire().call("SendMessage", request, key)
        except RpcError as error:
            reply = {"error": [error.reason, str(error)]}
        self.keyed[key] = {"request": request, "reply": reply}

    async def settled_work(self) -> None:
        for each in STATES:
            await self.start(each)
            await self.start(f"{each} long")
        rich = await self.wire().call("SendMessage", {"message": sending("")["message"] | RICH})
        self.tasks["rich"] = {"tenant": "main", "id": rich["task"]["id"]}
        await self.start("completed in a named context", contextId="named")
        asked = await self.start("input-required and answered")
        await self.send_with_key("follow-up", sending("completed answer", taskId=asked))
        for key in ("completed", "message", "refused"):
            await self.send_with_key(key, sending(f"{key} with a key"))

        self.receiver.statuses = {"owed": 503}
        for name, text in (("owed", "completed owed"), ("waiting", "input-required hooked")):
            await self.start(text, webhook={"url": self.receiver.url(name), "token": recording.WEBHOOK_TOKEN})
        await self.receiver.until("waiting", "input-required")

    async def live_work(self) -> None:
        asked = await self.start("input-required then queued", "away")
        self.away.stop()
        await self.wire("away").start("queued answer", taskId=asked)
        await self.start("queued", "away", until="submitted")

        await self.start("sent unanswered", until="submitted", contextId="traceable")
        await self.start("sent lost", until="submitted")
        await self.start("sent lost again", "again", until="submitted")
        for name, answer in (("sent", "unanswered answer"), ("delivered", "working answer")):
            await self.wire().start(answer, taskId=await self.start(f"input-required then {name}"))

        request = sending("blocking unanswered", contextId="blocking")
        self.keyed["in flight"] = {"request": request}
        self.open_calls.append(asyncio.create_task(self.wire().call("SendMessage", request, "in flight")))
        self.open_calls.append(asyncio.create_task(self.wire().cancel(await self.start("working canceling"))))
        await asyncio.sleep(2)

    async def facts(self) -> dict:
        for each in self.tasks.values():
            wire = self.wire(each["tenant"])
            each["task"], each["events"] = await wire.get(each["id"]), []
            each["push"] = await wire.call("ListTaskPushNotificationConfigs", {"taskId": each["id"]})
            with suppress(TimeoutError):
                async with asyncio.timeout(0.3):
                    async for event in wire.subscribe(each["id"], 0):
                        each["events"].append(event)
        async with self.http.get(f"{self.gateway.url}/.well-known/jwks.json") as response:
            jwks = await response.json()
        return {
            "tasks": self.tasks,
            "keyed": self.keyed,
            "jwks": jwks,
            "total": (await self.wire().call("ListTasks", {}))["totalSize"],
            "owed_id": self.receiver.attempts["owed"][0].headers["webhook-id"],
            "agent": [task.view() for task in (self.agent.kept | self.away.kept).values()],
        }


class Away(Agent):
    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def dump(database: str) -> str:
    command = [require_program("pg_dump"), "--no-owner", "--no-privileges", "--rows-per-insert=1000", database]
    script = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return re.sub(r"(?m)^(--.*|\\.*|SET .*|)\n", "", script)  # what only psql or a certain server version takes


async def record(checkout: Path) -> None:
    with ExitStack() as stack:
        database = stack.enter_context(Postgres(durable=False)).database(migrated=False)
        agent, away = stack.enter_context(Agent()), stack.enter_context(Away())
        config = recording.config(agent.url, away.url) | {"lease": 1.5}
        gateway = stack.enter_context(Gateway(config, database, env={"PYTHONPATH": str(checkout.resolve())}))
        async with session() as http, recording.receiver() as receiver:
            recorder = Recorder(http, gateway, agent, away, receiver)
            await recorder.settled_work()
            await recorder.live_work()
            facts = await recorder.facts()
            gateway.kill()
            await asyncio.gather(*recorder.open_calls, return_exceptions=True)
        facts["at"] = datetime.now(UTC).isoformat()
        recording.DUMP.write_bytes(gzip.compress(dump(database).encode(), mtime=0))
        recording.FACTS.write_bytes(gzip.compress(json.dumps(facts).encode(), mtime=0))
        for row in sql(database, "SELECT stage, opened, canceling, count(*) FROM runs GROUP BY 1, 2, 3 ORDER BY 1"):
            print(dict(row))


if __name__ == "__main__":
    asyncio.run(record(Path(sys.argv[1])))
