"""Seeded fuzzing of the SSE parser and the route matcher."""

import os
import random
import re
from urllib.parse import quote

import pytest

from bindings.dialects import dialects
from bindings.http.app import ProtocolApp
from bindings.http.sse import SseParser
from bindings.limits import WireLimits
from bindings.rest.routes import RouteTable, segments_of
from gateway.protocol.errors import A2AError
from tests.transport.stage import QueuedStream, Stage, task_event

pytestmark = pytest.mark.fuzz

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "500"))
SSE_PIECES = [b"data: ", b"data:", b"data", b"event: ", b"id: 1", b":", b" ", b"x", b"{}", b"\xff", "\u2028".encode()]
SSE_PIECES += [b"\n", b"\r", b"\r\n", b"\n\n", b"\r\n\r\n", b"\ndata: "]
PATH_PIECES = ["/", "/", "/", "tasks", "/tasks/", "v1", "billing", ":", ":cancel", ":subscribe", "message:send", "%"]
PATH_PIECES += ["%2F", "%00", "%ff", "%ED%A0%80", "..", "/pushNotificationConfigs", "/.well-known/agent.json", "card"]
QUERIES = ["", "A2A-Version=%ff", "historyLength=-1", "pageSize=1e99&&=", "status=%00", "binding=%", "id=a&id=b"]


def by_the_standard(body):
    """The events in a whole body, read a line at a time."""
    found, name, data = [], b"", []
    for line in [*re.split(rb"\r\n|\r|\n", body), b""]:
        field, value = re.fullmatch(rb"([^:]*)(?:: ?)?(.*)", line, re.DOTALL).groups()
        if not line:
            found.append((name, b"\n".join(data)))
            name, data = b"", []
        elif field == b"data":
            data.append(value)
        elif field == b"event":
            name = value
    return [event for event in found if event[1]]


def test_the_sse_parser_agrees_with_the_standard_wherever_its_input_is_cut():
    dice = random.Random(1)
    for _ in range(EXAMPLES * 4):
        body = b"".join(dice.choices(SSE_PIECES, k=dice.randrange(40)))
        cuts = sorted(dice.choices(range(len(body) + 1), k=dice.choice([0, 1, 5, len(body) * 2])))
        parser = SseParser(1 << 20)
        chunks = [body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True)]
        assert [event for chunk in chunks for event in parser.feed(chunk)] + parser.finish() == by_the_standard(body)


def test_the_sse_parser_holds_no_more_than_its_limit():
    parser = SseParser(100)
    assert len(parser.feed(b"data: 1\n\n" * 100)) == 100
    with pytest.raises(A2AError, match="limit of 100"):
        for _ in range(11):
            parser.feed(b"data: abc\n")


def test_every_route_is_found_whatever_its_variables_hold():
    dice = random.Random(2)
    spoken = dialects().rest.values()
    table = RouteTable(spoken)
    routes = [(dialect, route) for dialect in spoken for route in dialect.routes]
    for _ in range(EXAMPLES):
        dialect, route = dice.choice(routes)
        names = re.findall(r"\{(\w+)\}", route.template)
        values = ["".join(dice.choices("ab:/%é .?", k=dice.randint(1, 8))) for _ in names]
        path = route.template.format(**{name: quote(value, ":") for name, value in zip(names, values, strict=True)})
        endpoints, found = table.match(segments_of(path.encode()))
        assert (endpoints[route.method], found) == ((dialect, route.operation, tuple(names)), values)


async def test_no_path_or_query_is_a_server_error():
    async def receive():
        return {"type": "http.request"}

    async def send(message):
        sent.append(message)

    dice, stage, statuses = random.Random(3), Stage(), set()
    app = ProtocolApp(stage, None, WireLimits())
    for _ in range(EXAMPLES * 2):
        sent, stage.events = [], QueuedStream()
        stage.events.put(task_event(), last=True)
        path = "/" + "".join(dice.choices(PATH_PIECES, k=dice.randrange(6)))
        scope = {"type": "http", "method": dice.choice(["GET", "POST", "DELETE", "PUT"]), "headers": [], "path": path}
        await app(scope | {"raw_path": path.encode(), "query_string": dice.choice(QUERIES).encode()}, receive, send)
        statuses.add(sent[0]["status"])
        assert sent[0]["status"] < 500, path
    assert {200, 404, 405} <= statuses
