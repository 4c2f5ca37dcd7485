"""Microsoft Agent Framework's `A2AAgent`: `maf_client.py PORT`."""

import json
import re
from base64 import b64decode
from collections import defaultdict

from a2a.client import A2ACardResolver
from agent_framework import AgentSession, Content, Message
from agent_framework_a2a import A2AAgent
from calls import authorized, serve

sessions = defaultdict(AgentSession)


async def perform(call):
    http = authorized(call.key)
    agent = A2AAgent(agent_card=await A2ACardResolver(http, call.url).get_agent_card(call.card_path), http_client=http)
    contents = [Content.from_text(call.text)]
    if call.file:
        contents.append(Content.from_data(b64decode(call.file), "image/png"))
    running = agent.run(Message("user", contents), session=sessions[call.conversation], stream=call.op == "stream")
    response = await (running.get_final_response() if call.op == "stream" else running)
    # A data part is shown as JSON, whose keys come in protobuf's random order.
    text = re.sub(r"(?ms)\{$.*?^\}", lambda data: json.dumps(json.loads(data[0]), sort_keys=True), response.text)
    yield {"text": text, "state": "input-required" if response.user_input_requests else None}


serve(perform)
