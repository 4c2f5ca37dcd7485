"""Google ADK's `RemoteA2aAgent` in one session: `adk_client.py CARD_URL KEY TEXT...` prints each turn's outcome."""

import asyncio
import json
import sys

import httpx
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part


async def main(card_url, key, *texts):
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=30)
    runner = InMemoryRunner(RemoteA2aAgent("remote", card_url, httpx_client=http), app_name="interop")
    session = await runner.session_service.create_session(app_name="interop", user_id="user")
    outcomes = []
    for text in texts:
        said = Content(role="user", parts=[Part(text=text)])
        events = [event async for event in runner.run_async(user_id="user", session_id=session.id, new_message=said)]
        parts = [part for event in events if event.content for part in event.content.parts if not part.thought]
        errors = [event.error_message for event in events if event.error_message]
        outcomes.append({"text": "".join(part.text or "" for part in parts), "errors": errors})
    print(json.dumps(outcomes))


asyncio.run(main(*sys.argv[1:]))
