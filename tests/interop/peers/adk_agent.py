"""A Google ADK agent with no model, served by `to_a2a`: `adk_agent.py PORT`. It counts the turns of its session."""

import sys

import uvicorn
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import BaseAgent
from google.adk.events import Event
from google.genai.types import Content, Part


class Counter(BaseAgent):
    async def _run_async_impl(self, context):
        turn = sum(event.author == "user" for event in context.session.events)
        words = [f"turn {turn}: ", context.user_content.parts[0].text]
        for text, partial in [*((word, True) for word in words), ("".join(words), False)]:
            content = Content(role="model", parts=[Part(text=text)])
            yield Event(author=self.name, invocation_id=context.invocation_id, content=content, partial=partial)


# The card is left to name ADK's default address, localhost:8000, as it does for most who follow the tutorial.
uvicorn.run(to_a2a(Counter(name="counter", description="Counts turns.")), port=int(sys.argv[1]), log_level="warning")
