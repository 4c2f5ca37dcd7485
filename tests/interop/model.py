"""The scripted model behind every framework, as an OpenAI-compatible server: `python -m tests.interop.model PORT`.

A word in the last message chooses the reply. The agents that have no model follow the same script.

    count       "one ", "two ", "three", as three tokens
    hold NAME   the same, but it waits at the gate NAME after the first token
    remember    "turn N", where N counts the conversation's messages
    ask         the question "Which one?", through a tool if one is offered
    raise       the error "ledger is locked"
    show        the base64 of the file that came with the message
    otherwise   the message itself

GET /gates/NAME waits until POST /gates/NAME opens that gate. GET /arrivals/NAME waits for an arrival, and counts them.
"""

import asyncio
import json
import re
import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import AsyncIterator

from aiohttp import web

routes = web.RouteTableDef()
gates: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
arrivals: Counter[str] = Counter()


async def pass_gate(name: str) -> None:
    arrivals[name] += 1
    await gates[name].wait()


@routes.get("/gates/{name}")
async def wait_at_gate(request: web.Request) -> web.Response:
    await pass_gate(request.match_info["name"])
    return web.Response()


@routes.post("/gates/{name}")
async def open_gate(request: web.Request) -> web.Response:
    gates[request.match_info["name"]].set()
    return web.Response()


@routes.get("/arrivals/{name}")
async def count_arrivals(request: web.Request) -> web.Response:
    while not (count := arrivals[request.match_info["name"]]):
        await asyncio.sleep(0.05)
    return web.json_response(count)


async def deltas(request: dict, word: str, said: str) -> AsyncIterator[dict]:
    turn = sum(message["role"] == "user" for message in request["messages"])
    match word.split():
        case ["count" | "hold", *gate]:
            yield {"content": "one "}
            if gate:
                await pass_gate(*gate)
            yield {"content": "two "}
            yield {"content": "three"}
        case ["remember"]:
            yield {"content": f"turn {turn}"}
        case ["ask"] if request.get("tools"):
            function = {"name": "choose", "arguments": json.dumps({"question": "Which one?"})}
            call = {"index": 0, "id": f"call_{len(request['messages'])}", "type": "function", "function": function}
            yield {"tool_calls": [call]}
        case ["ask"]:
            yield {"content": "Which one?"}
        case ["show"]:
            yield {"content": "".join(re.findall(r"base64,([\w+/=]+)", said)) or "no file"}
        case _:
            yield {"content": word or said}


@routes.post("/v1/chat/completions")
async def complete(http: web.Request) -> web.StreamResponse:
    request = await http.json()
    said = json.dumps(request["messages"][-1]["content"])
    word = "".join(re.findall(r"\b(count|hold [\w-]+|remember|ask|raise|show|red)\b", said)[:1])
    if word == "raise":
        return web.json_response({"error": {"message": "ledger is locked", "type": "invalid_request"}}, status=400)
    finish = "tool_calls" if word == "ask" and request.get("tools") else "stop"
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    reply = {"id": f"chat-{uuid.uuid4()}", "created": 1, "model": request["model"]}

    if not request.get("stream"):
        pieces = [delta async for delta in deltas(request, word, said)]
        message = pieces[0] | {"role": "assistant", "content": "".join(each.get("content", "") for each in pieces)}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return web.json_response(reply | {"object": "chat.completion", "choices": [choice], "usage": usage})

    async def send(delta: dict, reason: str | None = None, **more: object) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        chunk = reply | {"object": "chat.completion.chunk", "choices": [choice], **more}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(http)
    async for delta in deltas(request, word, said):
        await send(delta | {"role": "assistant"})
    await send({}, finish, usage=usage)
    await response.write(b"data: [DONE]\n\n")
    return response


if __name__ == "__main__":
    app = web.Application()
    app.add_routes(routes)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, handler_cancellation=True, backlog=1024)
