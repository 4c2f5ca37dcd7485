"""The benchmark's own parts: its agent speaks real A2A, its checks can fail, and its results reach the docs."""

import shutil
from xml.etree import ElementTree

import pytest
from a2a.types import Part

from benchmarks import chart
from benchmarks.growth import SECTIONS
from benchmarks.load.checks import expectation
from benchmarks.load.client import Send, connect, new_message_id
from benchmarks.load.connections import BadReplyError
from benchmarks.load.driver import Sample
from benchmarks.results import PAGE, Result, fill
from benchmarks.rig import Rig
from benchmarks.script import Script
from benchmarks.speed import tabulate
from benchmarks.tables import Table
from benchmarks.wire.dialects import DIALECTS, GRPC, JSONRPC
from benchmarks.wire.http1 import Http1
from tests.agents import client as sdk
from tests.agents.forms import FORMS


@pytest.fixture(scope="module")
def rig():
    with Rig() as rig:
        yield rig


@pytest.mark.parametrize("form", FORMS, ids=str)
async def test_the_official_client_understands_the_agent(rig, form):
    message = Script(chunks=2).message()
    message.message_id = new_message_id().decode()
    async with sdk.connect(f"{rig.agent_url}/{form}", form) as client:
        task = await client.send(message)
        events = [event async for event in client.stream(message)]
    stamps = [f"{message.message_id}#00000{number} " for number in range(2)]
    assert (sdk.state(task), list(task.artifacts[0].parts)) == ("completed", [Part(text=stamp) for stamp in stamps])
    assert sdk.outline(events) == ["task", "working", f"={stamps[0]}", f"+{stamps[1]}", "completed"]


@pytest.mark.parametrize("dialect", [JSONRPC, GRPC], ids=str)
async def test_a_wrong_reply_does_not_count(rig, dialect):
    script, message_id = Script(chunks=3, data_bytes=1000), new_message_id()
    async with connect(rig.agent.target, dialect) as (client,):
        reply = await client.send(Send(script, stream=True), message_id=message_id)
    check = expectation(dialect, script).check
    for damaged in (
        reply.replace(b"#000001", b"#000002"),
        reply.replace(b"#000001", b""),
        reply.replace(b"SKU-", b"", 1),
        reply[: reply.rindex(b"#000002") + 7],
        reply + reply,
    ):
        with pytest.raises(BadReplyError):
            check(damaged, message_id)
    with pytest.raises(BadReplyError, match="chunks in order"):
        check(reply, new_message_id())


async def test_the_load_runs_through_the_gateway_on_every_dialect(rig):
    with rig.gateway() as gateway:
        for dialect in DIALECTS:
            async with connect(rig.through(gateway, dialect.slug).target, dialect) as (client,):
                await client.get(await client.start(Send(Script(chunks=2, data_bytes=100_000))))
                held = await client.start(Send(Script(hold=True), at_once=True))
                await client.cancel(held)
                with pytest.raises(BadReplyError, match="COMPLETED"):
                    await client.get(held)


@pytest.mark.parametrize("step", [1, 2, 3, 7, 1000])
def test_http_messages_survive_any_split(step):
    seen = []

    class Recorder(Http1):
        def on_head(self, head):
            seen.append(b"")

        def on_body(self, data):
            seen[-1] += data

        def on_end(self):
            seen[-1] += b"."

    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\na\r\n0123\r\n6789\r\n0\r\n\r\n"
    wire = chunked + b"HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nxyz" + b"GET / HTTP/1.1\r\nhost: x\r\n\r\n" + chunked
    recorder = Recorder()
    for at in range(0, len(wire), step):
        recorder.data_received(wire[at : at + step])
    assert seen == [b"ab0123\r\n6789.", b"xyz.", b".", b"ab0123\r\n6789."]


def sample(rate, p50_ms=1.0):
    return Sample(rate, 1, p50_ms, p50_ms, {"server": 1, "load": 1})


def test_only_ratios_below_their_floors_are_missed():
    samples = {
        "small grpc gateway": sample(900),
        "small grpc peer": sample(100),
        "small rest gateway": sample(900),
        "small rest peer": sample(100),
        "single rest gateway": sample(1, p50_ms=2),
        "single rest peer": sample(1, p50_ms=7),
    }
    comparison, _ = tabulate(samples, [])
    assert [row[-2] for row in comparison.rows] == ["**9x (missed)** (12x)", "9x (8x)", "3.5x (3x)"]
    assert len(comparison.problems) == 1
    assert "900" in [shape.text for shape in ElementTree.fromstring(chart.draw(samples))]


async def test_a_failed_measurement_is_recorded_and_the_next_one_runs():
    table = Table("any", ["Figure"])
    for divisor in (0, 4):
        async with table.attempt(f"Dividing by {divisor}"):
            table.add(10 / divisor)
    assert (table.rows, table.problems) == ([["2.5"]], ["Dividing by 0 failed: ZeroDivisionError division by zero"])


def test_every_table_has_one_place_in_the_docs(tmp_path):
    page = tmp_path / "page.md"
    shutil.copy(PAGE, page)
    names = ["comparison", "detail", "soak", *SECTIONS]
    for content in ("stale-cell", "fresh-cell"):
        Result("", [Table(name, ["Figure"], [[content]]) for name in names]).publish(page)
    assert (page.read_text().count("stale-cell"), page.read_text().count("fresh-cell")) == (0, len(names))
    with pytest.raises(LookupError):
        fill(page, "unheard-of", "")
