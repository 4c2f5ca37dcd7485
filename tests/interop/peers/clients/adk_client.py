"""Google ADK's `RemoteA2aAgent`: `adk_client.py PORT`."""

from base64 import b64decode
from functools import cache

from calls import authorized, serve
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai.types import Content, Part


@cache
def runner(card_url, key):
    agent = RemoteA2aAgent("remote", card_url, httpx_client=authorized(key))
    return Runner(agent=agent, app_name="interop", session_service=InMemorySessionService(), auto_create_session=True)


async def perform(call):
    parts = [Part(text=call.text)]
    if call.file:
        parts.append(Part.from_bytes(data=b64decode(call.file), mime_type="image/png"))
    run = runner(call.url + call.card_path, call.key).run_async(
        user_id="user",
        session_id=call.conversation,
        new_message=Content(role="user", parts=parts),
        run_config=RunConfig(streaming_mode=StreamingMode.SSE if call.op == "stream" else StreamingMode.NONE),
    )
    events = [event async for event in run]
    parts = [part for event in events if event.content for part in event.content.parts if not part.thought]
    yield {"text": "".join(str(part.function_call.args) if part.function_call else part.text or "" for part in parts)}
    for event in events:
        if event.error_message:
            yield {"error": event.error_message}


serve(perform)
