"""Serves the calls that tests/interop/clients.py describes."""

import json
import sys
from functools import cache
from types import SimpleNamespace

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route


@cache
def authorized(key):
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)  # the gateway restarts
    return httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=None, limits=limits)


def serve(perform):
    async def lines(call):
        try:
            async for line in perform(call):
                yield json.dumps(line) + "\n"
        except Exception as error:
            yield json.dumps({"error": f"{type(error).__name__}: {error}"}) + "\n"

    async def respond(request):
        return StreamingResponse(lines(SimpleNamespace(**await request.json())))

    uvicorn.run(Starlette(routes=[Route("/", respond, methods=["POST"])]), port=int(sys.argv[-1]), log_level="warning")
