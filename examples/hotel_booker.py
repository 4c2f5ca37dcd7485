"""An agent that streams its offers and asks which to book: `python -m examples.hotel_booker [PORT]`."""

import asyncio

from a2a.helpers import new_data_part, new_task_from_user_message
from a2a.server.agent_execution import RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import AgentSkill, Part

from examples.serving import Cancelable, serve

PRICES = {"Harbour": 140, "Garden": 95, "Station": 70}

SKILL = AgentSkill(
    id="book-hotel",
    name="Book a hotel",
    description="Finds hotels, asks which one you want, and books it.",
    tags=["travel"],
    examples=["Book a hotel in Lisbon"],
)


class HotelBooker(Cancelable):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if context.current_task:
            await self.book(task, context.get_user_input())
        else:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
            await self.search(task)

    async def search(self, task: TaskUpdater) -> None:
        await task.start_work(task.new_agent_message([Part(text="Looking for rooms...")]))
        for number, (hotel, price) in enumerate(PRICES.items(), 1):
            await asyncio.sleep(0.4)  # slow enough to watch
            offer = Part(text=f"{hotel} Hotel, {price} EUR a night\n")
            await task.add_artifact([offer], "offers", "offers", append=number > 1, last_chunk=number == len(PRICES))
        await self.ask(task)

    async def ask(self, task: TaskUpdater) -> None:
        await task.requires_input(task.new_agent_message([Part(text=f"Which one: {', '.join(PRICES)}?")]))

    async def book(self, task: TaskUpdater, answer: str) -> None:
        await task.start_work()
        hotel = next((hotel for hotel in PRICES if hotel.lower() in answer.lower()), None)
        if hotel is None:
            await self.ask(task)
            return
        await task.add_artifact([new_data_part({"hotel": f"{hotel} Hotel", "price": PRICES[hotel]})], name="booking")
        await task.complete(task.new_agent_message([Part(text=f"You are booked at the {hotel} Hotel.")]))


if __name__ == "__main__":
    serve(HotelBooker(), "Hotel booker", SKILL, streaming=True, default_port=9002)
