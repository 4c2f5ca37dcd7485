"""python -m benchmarks.agent HTTP_PORT GRPC_PORT"""

import asyncio
import gc
import sys

import uvloop

from benchmarks.agent.grpc import GrpcAgent
from benchmarks.agent.http import HttpAgent, card
from benchmarks.agent.services import services
from benchmarks.agent.tasks import Tasks
from benchmarks.wire.dialects import DIALECTS, JSONRPC

HOST = "127.0.0.1"


async def serve(http_port: int, grpc_port: int) -> None:
    tasks = Tasks()
    others = services(tasks, lambda path: card(JSONRPC, f"http://{HOST}:{http_port}/{path}"))
    cards = {
        each: card(each, f"{HOST}:{grpc_port}" if each.binding == "grpc" else f"http://{HOST}:{http_port}/{each.slug}")
        for each in DIALECTS
    }
    loop = asyncio.get_running_loop()
    grpc = await loop.create_server(lambda: GrpcAgent(tasks), HOST, grpc_port, backlog=4096)
    http = await loop.create_server(lambda: HttpAgent(tasks, cards, others), HOST, http_port, backlog=4096)
    async with grpc, http:
        await http.serve_forever()


if __name__ == "__main__":
    gc.disable()  # a collection's pause would show in the gateway's p99
    uvloop.run(serve(*map(int, sys.argv[1:])))
