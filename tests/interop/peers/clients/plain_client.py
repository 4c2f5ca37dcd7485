"""JSON-RPC 1.0 with no SDK, which is how LangGraph's documentation calls its agents: `plain_client.py PORT`."""

import json
import uuid

from calls import authorized, serve

METHODS = {"stream": "SendStreamingMessage", "get": "GetTask", "cancel": "CancelTask"}


def params(call):
    if call.op in ("get", "cancel"):
        return {"id": call.task}
    parts = [{"data": call.data} if call.data else {"text": call.text}]
    if call.file:
        parts.append({"raw": call.file, "mediaType": "image/png"})
    ids = {name: value for name, value in {"taskId": call.task, "contextId": call.context}.items() if value}
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **ids}
    return {"message": message, "configuration": {"returnImmediately": call.op == "start"}}


async def perform(call):
    http = authorized(call.key)
    card = (await http.get(call.url + call.card_path)).json()
    offered = card["supportedInterfaces"]
    url = next(each["url"] for each in offered if each["protocolBinding"] == "JSONRPC")
    streams = call.op == "stream" and card["capabilities"].get("streaming")
    method = "SendMessage" if call.op == "stream" and not streams else METHODS.get(call.op, "SendMessage")
    headers = {"A2A-Version": "1.0", "Accept": "text/event-stream" if streams else "application/json"}
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params(call)}
    async with http.stream("POST", url, json=request, headers=headers) as response:
        async for line in response.aiter_lines():
            if line.startswith(("data:", "{")):
                reply = json.loads(line.removeprefix("data:"))
                yield reply.get("result") or {"error": json.dumps(reply["error"])}


serve(perform)
