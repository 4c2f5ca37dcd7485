"""Webhooks over HTTPS, from a whole gateway to receivers on loopback."""

import ssl
from contextlib import AsyncExitStack
from functools import partial

import aiohttp
from aiohttp import web

from tests.agents.raw import RawAgent
from tests.harness import eventually
from tests.security.pki import Authority
from tests.transport.quirky import DONE


async def test_only_a_trusted_certificate_for_the_right_host_gets_the_notification(start_gateway, tmp_path):
    (tmp_path / "other").mkdir()
    trusted, unknown = Authority(tmp_path), Authority(tmp_path / "other")
    certificates = {"good": trusted.server(), "untrusted": unknown.server(), "misnamed": trusted.issue("elsewhere")}
    received = set()

    async def take(name, request):
        received.add((name, request.scheme, request.headers["A2A-Notification-Token"]))
        return web.Response()

    async with AsyncExitStack() as running:
        agent = running.enter_context(RawAgent())
        agent.answers["send"] = lambda call: call.reply({"task": DONE})
        config = {"agents": {"billing": agent.url}, "webhooks": {"allow": ["127.0.0.0/8"]}}
        gateway = start_gateway(config, env={"SSL_CERT_FILE": trusted.ca})
        for name, files in certificates.items():
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(files["certificate"], files["key"])
            await (runner := web.ServerRunner(web.Server(partial(take, name)))).setup()
            running.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
            webhook = {"url": f"https://127.0.0.1:{runner.addresses[0][1]}/", "token": "tok"}
            message = {"messageId": name, "role": "ROLE_USER", "parts": [{"text": "hi"}]}
            body = {"message": message, "configuration": {"taskPushNotificationConfig": webhook}}
            async with aiohttp.request("POST", f"{gateway.url}/message:send", json=body) as response:
                assert response.status == 200

        await eventually(lambda: received and len(gateway.records("webhook_failing")) == 2)
    assert {line["message"] for line in gateway.records("webhook_failing")} == {"A webhook is failing: TLS failed"}
    assert received == {("good", "https", "tok")}
