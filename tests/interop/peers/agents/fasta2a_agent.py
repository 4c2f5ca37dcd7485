"""An agent on fasta2a: `fasta2a_agent.py PORT`. It stores its results and streams only its states."""

import asyncio
import sys
import uuid
from collections import Counter
from contextlib import asynccontextmanager

import uvicorn
from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage
from gate import count

turns, running = Counter(), {}


class Scripted(Worker):
    async def run_task(self, params):
        parts = params["message"]["parts"]
        turns[params["context_id"]] += 1
        match parts[0]["text"].split():
            case ["count" | "hold", *gate]:  # in the background, since a worker runs one task at a time
                running[params["id"]] = asyncio.create_task(self.count(params, gate))
            case ["remember"]:
                turn = [{"text": f"turn {turns[params['context_id']]}"}]
                await self.storage.update_task(params["id"], "completed", self.build_artifacts(turn))
            case ["raise"]:
                raise RuntimeError("ledger is locked")
            case ["ask", *_]:
                question = {"message_id": str(uuid.uuid4()), "role": "agent", "parts": [{"text": "Which one?"}]}
                await self.storage.update_task(params["id"], "input-required", new_messages=[question])
                await self.publish_status(params["id"], params["context_id"], "input-required", question)
            case ["wait"]:
                await self.storage.update_task(params["id"], "working")
                await self.publish_status(params["id"], params["context_id"], "working")
            case ["show"]:
                shown = [{"text": parts[1]["raw"]}]
                await self.storage.update_task(params["id"], "completed", self.build_artifacts(shown))
            case ["chunks", total]:
                chunks = [{"text": f"{number} "} for number in range(int(total))]
                await self.storage.update_task(params["id"], "completed", self.build_artifacts(chunks))
            case _:
                await self.storage.update_task(params["id"], "completed", self.build_artifacts(parts))

    async def count(self, params, gate):
        await self.storage.update_task(params["id"], "working")
        tokens = [{"text": token} async for token in count(*gate)]
        await self.storage.update_task(params["id"], "completed", self.build_artifacts(tokens))
        await self.publish_status(params["id"], params["context_id"], "completed")
        await self.broker.event_bus.close(params["id"])

    async def cancel_task(self, params):
        if counting := running.get(params["id"]):
            counting.cancel()
        await self.storage.update_task(params["id"], "canceled")

    def build_message_history(self, history):
        return history

    def build_artifacts(self, result):
        return [{"artifact_id": "result", "parts": result}]


@asynccontextmanager
async def lifespan(app):
    async with app.task_manager, Scripted(broker, storage).run():
        yield


storage, broker = InMemoryStorage(), InMemoryBroker()
app = FastA2A(storage=storage, broker=broker, url=f"http://127.0.0.1:{sys.argv[1]}/", lifespan=lifespan)
uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
