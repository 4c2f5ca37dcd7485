"""A Google ADK agent with no model, served by `to_a2a`: `adk_agent.py [default-address] PORT`."""

import sys
from base64 import b64encode

import uvicorn
from gate import count
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import BaseAgent
from google.adk.events import Event
from google.genai.types import Content, FunctionCall, Part


class Scripted(BaseAgent):
    async def _run_async_impl(self, context):
        def event(part, **fields):
            content = Content(role="model", parts=[part])
            return Event(author=self.name, invocation_id=context.invocation_id, content=content, **fields)

        if context.user_content.parts[0].text.startswith("ask"):
            call = FunctionCall(id="call_1", name="choose", args={"question": "Which one?"})
            yield event(Part(function_call=call), long_running_tool_ids={call.id})
            return
        whole = ""
        async for token in tokens(context):
            whole += token
            yield event(Part(text=token), partial=True)
        yield event(Part(text=whole), partial=False)


async def tokens(context):
    parts = context.user_content.parts
    match parts[0].text.split():
        case ["count" | "hold", *gate]:
            async for token in count(*gate):
                yield token
        case ["raise"]:
            raise RuntimeError("ledger is locked")
        case ["show"]:
            yield b64encode(parts[1].inline_data.data).decode()
        case _:
            yield f"turn {sum(event.author == 'user' for event in context.session.events)}: "
            yield parts[0].text


port = int(sys.argv[-1])
# With no address the card names localhost:8000, as it does for most who follow the tutorial.
address = {} if "default-address" in sys.argv else {"host": "127.0.0.1", "port": port}
app = to_a2a(Scripted(name="scripted", description="A scripted agent."), **address)
uvicorn.run(app, port=port, log_level="warning")
