"""A page on another origin, in headless Chromium."""

import asyncio

import pytest

from service.config.problems import ConfigError
from service.config.source import Source
from tests.agents import raw
from tests.agents.raw import RawAgent
from tests.console.conftest import KEYS
from tests.console.test_browser import browser

__all__ = ["browser"]

# Gives a reply's status, challenge and text; of a stream, as far as `until`.
ASK = """async ([url, method, headers, body, until]) => {
    const response = await fetch(url, {method, headers, body: body && JSON.stringify(body)}).catch(() => null);
    if (!response) return "blocked";
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let text = "";
    for (let piece; !(until && text.includes(until)) && !(piece = await reader.read()).done; ) text += piece.value;
    await reader.cancel();
    return [response.status, response.headers.get("www-authenticate"), text];
}"""
HEADERS = {"content-type": "application/json", "a2a-version": "1.0", "authorization": f"Bearer {KEYS['shop']}"}
SEND = {"message": {"messageId": "across", "role": "ROLE_USER", "parts": [{"text": "hello"}]}}


@pytest.fixture(scope="module")
async def site(browser):
    """The origin of a page, and a way to fetch from it."""
    with RawAgent() as server:  # any server will do, to give the page an origin
        page = await browser.new_page()
        await page.goto(server.url)

        async def ask(url, method="GET", headers=HEADERS, body=None, until=""):
            return await page.evaluate(ASK, [url, method, headers, body, until])

        yield server.url.rstrip("/"), ask
        await page.close()


@pytest.fixture
def allowed(gateway, site):
    gateway.reload({"cors": {"origins": [site[0]]}})
    yield
    gateway.reload({"cors": {}})


async def test_without_cors_a_page_can_do_nothing(gateway, site, books):
    _, ask = site
    assert await ask(f"{gateway.url}/books/.well-known/agent-card.json", headers={}) == "blocked"
    assert await ask(f"{gateway.url}/books/message:send", "POST", body=SEND) == "blocked"
    assert books.count("send") == 0


@pytest.mark.usefixtures("allowed")
async def test_with_it_a_page_reads_a_card_sends_streams_and_resumes(gateway, site, books):
    (_, ask), base = site, f"{gateway.url}/books"
    assert "Keeps the books" in (await ask(f"{base}/.well-known/agent-card.json", headers={}))[2]
    assert (await ask(f"{base}/tasks", headers={}))[:2] == [401, 'Bearer realm="a2a-gateway"']
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": SEND}
    assert (await ask(f"{gateway.url}/script/", "POST", body=call))[2].startswith('{"jsonrpc":"2.0","id":1,"result"')

    reading = asyncio.create_task(ask(f"{base}/message:stream", "POST", body=SEND, until="first-chunk"))
    turn = await books.next()
    turn.event({"task": raw.task("across", "working")}, raw.chunk("across", "first-chunk"))
    text = (await reading)[2]
    task, last = text.partition('"id":"')[2].partition('"')[0], text.rpartition("id: ")[2].split()[0]
    turn.event(raw.chunk("across", "second-chunk", append=True), raw.status("across", "completed"))
    turn.end()
    rest = (await ask(f"{base}/tasks/{task}:subscribe", "POST", HEADERS | {"last-event-id": last}))[2]
    assert [word in rest for word in ("first-chunk", "second-chunk", "COMPLETED")] == [False, True, True]


async def test_a_gateway_without_callers_serves_a_listed_origin(start_gateway, site, books):
    origin, ask = site
    local = start_gateway({"agents": {"books": books.url}, "cors": {"origins": [origin]}})
    assert (await ask(f"{local.url}/books/tasks"))[0] == 200
    local.reload({"cors": {"origins": ["https://app.example"]}})
    assert await ask(f"{local.url}/books/tasks") == "blocked"


@pytest.mark.parametrize("origin", ["*", "null", "app.example", "https://app.example/", "https://app.example:443"])
def test_an_origin_that_is_unsafe_or_could_never_match_is_refused(origin):
    with pytest.raises(ConfigError, match=r"cors\.origins"):
        Source(environment={}).load(f"agents: {{a: 'http://a'}}\ncors: {{origins: ['{origin}']}}".encode())
