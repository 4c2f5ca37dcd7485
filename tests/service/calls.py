"""The few requests that the tests of the process make."""

import os
import uuid
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.agents import raw


def complete_at_once(agent):
    agent.answers["send"] = lambda call: call.reply({"task": raw.task(str(uuid.uuid4()), "completed")})


async def request(gateway, method, path, key="", headers=None, **options):
    """On a connection of its own, so that requests spread over the workers. Gives the status and the body."""
    headers = {"a2a-version": "1.0", **({"authorization": f"Bearer {key}"} if key else {}), **(headers or {})}
    async with aiohttp.request(method, gateway.url + path, headers=headers, **options) as response:
        return response.status, await (response.json() if "json" in response.content_type else response.text())


async def send(gateway, tenant, key="", headers=None, **configuration):
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": "hello"}]}
    body = {"message": message, "configuration": configuration}
    return await request(gateway, "POST", f"/{tenant}/message:send", key, headers, json=body)


async def scrape(gateway, key=""):
    """A function that adds up the samples of a name that have the given labels."""
    status, text = await request(gateway, "GET", "/-/metrics", key)
    assert status == 200, text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return lambda name, **labels: sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def alive(pid):
    """An orphan that has exited may stay a zombie, where the first process of a container reaps nothing."""
    try:
        os.kill(pid, 0)
        return not (Path("/proc/self").exists() and ") Z " in Path(f"/proc/{pid}/stat").read_text())
    except (ProcessLookupError, FileNotFoundError):
        return False
