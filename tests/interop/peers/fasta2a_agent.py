"""An agent on fasta2a: `fasta2a_agent.py PORT`. It stores its results and streams only its states."""

import sys
from contextlib import asynccontextmanager

import uvicorn
from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage


class Scripted(Worker):
    async def run_task(self, params):
        parts = params["message"]["parts"]
        match parts[0]["text"].split():
            case ["ask"]:
                await self.storage.update_task(params["id"], "input-required")
            case ["wait"]:
                await self.storage.update_task(params["id"], "working")
                await self.publish_status(params["id"], params["context_id"], "working")
            case ["show"]:
                shown = [{"text": parts[1]["raw"]}]
                await self.storage.update_task(params["id"], "completed", self.build_artifacts(shown))
            case ["chunks", count]:
                chunks = [{"text": f"{number} "} for number in range(int(count))]
                await self.storage.update_task(params["id"], "completed", self.build_artifacts(chunks))
            case _:
                await self.storage.update_task(params["id"], "completed", self.build_artifacts(parts))

    async def cancel_task(self, params):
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
uvicorn.run(FastA2A(storage=storage, broker=broker, lifespan=lifespan), port=int(sys.argv[1]), log_level="warning")
