"""An agent that answers with data, and cannot stream: `python -m examples.stock_checker [PORT]`."""

import re

from a2a.helpers import new_data_part, new_task_from_user_message
from a2a.server.agent_execution import RequestContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskUpdater
from a2a.types import AgentSkill, Part

from examples.serving import Cancelable, serve

STOCK = {
    "SKU-1001": {"name": "Espresso machine", "quantity": 12},
    "SKU-1002": {"name": "Burr grinder", "quantity": 0},
    "SKU-1003": {"name": "Milk jug", "quantity": 140},
}

SKILL = AgentSkill(
    id="check-stock",
    name="Check stock",
    description="Says how many of a product are in stock. Name SKUs, or none to see them all.",
    tags=["inventory"],
    examples=["Do you have SKU-1001?"],
)


class StockChecker(Cancelable):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)

        skus = re.findall(r"SKU-\d+", context.get_user_input().upper()) or list(STOCK)
        if unknown := [sku for sku in skus if sku not in STOCK]:
            await task.reject(task.new_agent_message([Part(text=f"We do not sell {', '.join(unknown)}.")]))
            return
        await task.add_artifact([new_data_part({"sku": sku, **STOCK[sku]}) for sku in skus], name="stock")
        await task.complete()


if __name__ == "__main__":
    serve(StockChecker(), "Stock checker", SKILL, streaming=False, default_port=9001)
