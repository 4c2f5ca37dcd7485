"""The console, in headless Chromium."""

import asyncio
import base64
import json
import uuid
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from tests.agents import raw
from tests.console.conftest import KEYS, MARKUP, run_task
from tests.harness import require_program
from tests.service.calls import request

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
async def browser():
    program = require_program("chromium", "chromium-browser", "google-chrome")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
async def _page(browser):
    return await browser.new_page()


@pytest.fixture
async def page(_page, gateway):
    """Signed out. A script error, a breach of the page's policy or a request to another host fails the test."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda line: "Failed to load resource" in line.text or faults.append(line.text),
        "request": lambda sent: sent.url.removeprefix("blob:").startswith(gateway.url) or faults.append(sent.url),
    }
    for event, listener in listeners.items():
        _page.on(event, listener)
    await _page.goto(f"{gateway.url}/-/console/")
    yield _page
    await _page.evaluate("sessionStorage.clear()")
    for event, listener in listeners.items():
        _page.remove_listener(event, listener)
    assert faults == []


async def enter(page, label, text):
    await page.get_by_label(label).fill(text)
    await page.keyboard.press("Enter")


async def sign_in(page, caller, address=""):
    await page.evaluate("address => location.hash = address", address)
    await enter(page, "API key", KEYS[caller])
    await expect(page.get_by_role("banner")).to_contain_text(caller)


async def begin(page, books, text):
    """Send from the agent's page. Returns the agent's side of the call, and its id for the task."""
    await sign_in(page, "shop", "#/agents/books")
    await enter(page, "Message to books", text)
    call, task = await books.next(), str(uuid.uuid4())
    assert call.params["message"]["parts"] == [{"text": text}]
    call.event({"task": raw.task(task, "working")})
    return call, task


async def test_a_caller_signs_in_and_searches_its_agents(page):
    await enter(page, "API key", "wrong")
    await expect(page.get_by_role("alert")).to_have_text("The API key is not valid")
    await sign_in(page, "shop")
    await expect(page.locator(".tile .badge")).to_have_text(["down", "up", "up"])
    await expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Agents", "Tasks"])
    await enter(page, "Search", "finance")
    await expect(page.locator(".tile h2")).to_have_text(["Accounts"])
    await page.get_by_text("Accounts").click()
    await page.get_by_text("Agent card").click()
    await expect(page.locator("pre")).to_contain_text('"supportedInterfaces"')
    await page.get_by_role("button", name="Sign out").click()
    await page.reload()
    await expect(page.get_by_role("heading")).to_have_text("Sign in")


async def test_a_task_is_streamed_answered_and_canceled(page, books):
    state, artifacts = page.get_by_role("status"), page.get_by_label("Artifacts")
    call, task = await begin(page, books, "Send my invoices")
    call.event(raw.chunk(task, "January, "))
    await expect(artifacts).to_contain_text("January, ")
    await expect(state).to_have_text("working")
    call.event(raw.chunk(task, "February", append=True), raw.status(task, "input-required", "By post?"))
    call.end()
    await expect(artifacts).to_contain_text("January, February")

    await enter(page, "Your answer", "By email")
    call = await books.next()
    assert (call.params["message"]["taskId"], call.params["message"]["parts"]) == (task, [{"text": "By email"}])
    call.event(raw.status(task, "working", "Sending"))
    await expect(page.locator(".bubble .text")).to_have_text(["Send my invoices", "By post?", "By email", "Sending"])

    await page.get_by_role("button", name="Cancel task").click()
    (await books.next("cancel")).reply(raw.task(task, "canceled"))
    await expect(state).to_have_text("canceled")
    await expect(page.get_by_role("button", name="Cancel task")).to_be_hidden()
    call.end()


async def test_markup_from_an_agent_is_shown_as_text(page, books):
    call, task = await begin(page, books, MARKUP)
    parts = [
        {"text": MARKUP},
        {"data": {"html": MARKUP, "n": 9007199254740993}},
        {"url": "javascript:document.title=1", "filename": MARKUP},
        {"raw": base64.b64encode(MARKUP.encode()).decode(), "filename": "page.html", "mediaType": "text/html"},
    ]
    chunk = raw.chunk(task, "")
    chunk["artifactUpdate"]["artifact"] |= {"name": MARKUP, "parts": parts}
    call.event(chunk, raw.status(task, "completed", MARKUP))
    call.end()

    artifacts = page.get_by_label("Artifacts")
    await expect(page.locator(".text")).to_have_text([MARKUP] * 3)
    await expect(artifacts.locator("h3")).to_have_text(MARKUP)
    assert json.loads(await artifacts.locator("pre").inner_text()) == parts[1]["data"]
    await expect(artifacts.get_by_role("link")).to_have_count(0)
    async with page.expect_download() as download:
        await page.get_by_role("button", name="page.html").click()
    assert Path(await (await download.value).path()).read_text() == MARKUP

    for section in ("", "Tasks", "Agents"):
        if section:
            await page.get_by_role("link", name=section, exact=True).click()
            await expect(page.get_by_role("heading", level=1)).to_have_text(section)
        await expect(page.get_by_role("main")).to_contain_text(MARKUP)
        await expect(page.locator("main :is(img, script, b)")).to_have_count(0)


async def test_without_callers_there_is_no_sign_in_and_a_task_is_followed_through_a_restart(
    browser, start_gateway, agent
):
    local, page = start_gateway({"agents": {"script": agent.url()}}), await browser.new_page()
    await page.goto(f"{local.url}/-/console#/agents/script")
    await enter(page, "Message to script", "chunks 2; wait; chunks 2")
    await expect(page.locator(".artifact .text")).to_have_text("0 1")
    message_id = agent.received("send")[-1]["request"]["message"]["messageId"]
    await asyncio.to_thread(local.stop)
    await expect(page.get_by_role("alert")).to_contain_text("Trying again")
    agent.release(message_id)
    await asyncio.to_thread(local.start)
    await expect(page.get_by_role("status")).to_have_text("completed")
    await expect(page.locator(".artifact .text")).to_have_text("0 1 2 3")
    await expect(page.locator(".bubble")).to_have_count(1)
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_an_operator_reads_others_tasks_and_failing_webhooks(page, gateway):
    webhook = {"url": f"{gateway.url}/-/secret-hook", "id": "hook"}
    task = await run_task(gateway, "rival", "chunks 2; ask", taskPushNotificationConfig=webhook)
    await sign_in(page, "ops", "#/tasks")
    await page.get_by_label("State").select_option("input-required")
    await expect(page.locator("tbody tr", has_text="completed")).to_have_count(0)
    await page.locator("tr", has_text=task["id"]).get_by_role("link").click()
    await expect(page.get_by_role("status")).to_have_text("input-required")
    await expect(page.get_by_text("Read-only")).to_be_visible()
    await expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    await request(gateway, "POST", f"/script/tasks/{task['id']}:cancel", KEYS["rival"])
    await expect(page.get_by_role("status")).to_have_text("canceled")

    await page.get_by_role("link", name="Webhooks").click()
    await expect(page.locator("tr", has_text=task["id"])).to_contain_text("HTTP 404")
    await expect(page.get_by_role("main")).not_to_contain_text("secret-hook")


async def test_the_page_forbids_markup_from_strings(browser, gateway):
    page = await browser.new_page()
    await page.goto(f"{gateway.url}/-/console")
    refusal = await page.evaluate("try { document.body.innerHTML = '<b>x</b>' } catch (error) { error.name }")
    assert refusal == "TypeError"
