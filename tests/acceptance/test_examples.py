"""The example agents, behind a gateway that has the example configuration."""

import sys
from contextlib import ExitStack

import pytest
import yaml
from a2a.helpers import get_data_parts
from a2a.types import GetExtendedAgentCardRequest, UnsupportedOperationError

from tests.acceptance.scenario import collect, streamed_text
from tests.agents.client import connect, message, state, text
from tests.agents.processes import serving
from tests.harness import ROOT


@pytest.fixture(scope="module")
def url(start_module_gateway):
    config = yaml.safe_load((ROOT / "examples" / "gateway.yaml").read_text())
    with ExitStack() as agents:
        for name, module in (("stock", "examples.stock_checker"), ("hotel", "examples.hotel_booker")):
            assert name in config["agents"]
            config["agents"][name] = agents.enter_context(serving(sys.executable, "-m", module))
        yield start_module_gateway(config).url


async def test_the_stock_checker_answers_at_the_root_with_data(url):
    async with connect(url) as client:
        task = await client.send("Do you have SKU-1001?")
        assert get_data_parts(task.artifacts[0].parts) == [
            {"sku": "SKU-1001", "name": "Espresso machine", "quantity": 12}
        ]
        assert state(await client.send("Do you have SKU-7?")) == "rejected"


async def test_with_no_callers_there_is_no_extended_card(url):
    async with connect(url) as client:
        assert not client.card.capabilities.extended_agent_card
        client.card.capabilities.extended_agent_card = True  # or the SDK would not ask
        with pytest.raises(UnsupportedOperationError):
            await client.sdk.get_extended_agent_card(GetExtendedAgentCardRequest())


async def test_the_hotel_booker_streams_offers_and_asks_until_one_is_chosen(url):
    async with connect(f"{url}/hotel/") as client:
        events = await collect(client.stream("Book a hotel in Lisbon"))
        assert (state(events[-1]), streamed_text(events).count("Hotel")) == ("input-required", 3)
        task_id = events[0].task.id
        assert state(await client.send(message("The Ritz", task_id=task_id))) == "input-required"
        booked = await client.send(message("garden, please", task_id=task_id))
        assert (state(booked), text(booked.status.message)) == ("completed", "You are booked at the Garden Hotel.")
