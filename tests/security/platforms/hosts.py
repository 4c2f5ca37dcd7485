"""Mocks of the platforms that host agents, at the paths and with the credentials that their vendors document."""

import uuid
from base64 import b64encode

from aiohttp import web

from tests.agents import raw
from tests.security.platforms.clouds import Clouds

_ENGINE = "/v1beta1/projects/acme/locations/europe-west1/reasoningEngines/123/a2a"
_FOUNDRY = "/api/projects/people/agents/hr/endpoint/protocols/a2a"
_RUNTIME = "/runtimes/{arn}/invocations/"
_NOW = "/api/sn_aia/a2a/v2"


def application(clouds: Clouds) -> web.Application:
    """Each agent answers with the name of the credential that it was shown."""

    async def agentcore(request):
        if not 33 <= len(request.headers.get("x-amzn-bedrock-agentcore-runtime-session-id", "")) <= 256:
            raise web.HTTPBadRequest
        if (request.match_info["arn"][-14:], request.query.get("qualifier")) != (":runtime/stock", "DEFAULT"):
            raise web.HTTPNotFound
        return await _serve(request, await clouds.signer(request, "bedrock-agentcore"), "0.3", "/")

    async def agent_engine(request):
        shown = clouds.bearer(request, "https://www.googleapis.com/auth/cloud-platform")
        if request.method == "GET":
            return _card("1.0", _ENGINE, "HTTP+JSON")
        return web.json_response({"message": _message(shown)})

    async def cloud_run(request):
        return await _serve(request, clouds.bearer(request, "https://claims-abc.a.run.app"), "1.0", "/")

    async def foundry(request):
        named = request.method == "GET" or request.headers.get("a2a-version") == "1.0"
        shown = clouds.bearer(request, "https://ai.azure.com")
        return await _serve(request, shown, "1.0" if named else "0.3", _FOUNDRY)

    async def servicenow(request):
        return await _serve(request, clouds.bearer(request, "servicenow"), "0.3", f"{_NOW}/agent/id/0a1b2c")

    async def servicenow_token(request):
        if request.headers["authorization"] != f"Basic {b64encode(b'gateway:now-secret').decode()}":
            raise web.HTTPUnauthorized
        return web.json_response({"access_token": clouds.token("servicenow"), "expires_in": clouds.life - 1})

    async def function(request):
        return web.Response(text=await clouds.signer(request, "lambda"))

    async def moved(_):
        raise web.HTTPTemporaryRedirect("/function?b=1%202&a=%2F")

    async def ping(_):
        return web.Response(headers={"Metadata-Flavor": "Google"})

    app = web.Application(client_max_size=4 << 20)
    app.add_routes(clouds.routes)
    for serve, card, calls in [
        (agentcore, f"{_RUNTIME}.well-known/agent-card.json", _RUNTIME),
        (agent_engine, f"{_ENGINE}/v1/card", f"{_ENGINE}/message:send"),
        (cloud_run, "/.well-known/agent-card.json", "/"),
        (foundry, f"{_FOUNDRY}/agentCard/v1.0", _FOUNDRY),
        (servicenow, f"{_NOW}/agent_card/id/0a1b2c", f"{_NOW}/agent/id/0a1b2c"),
    ]:
        app.add_routes([web.get(card, serve), web.post(calls, serve)])
    app.add_routes([web.post("/oauth_token.do", servicenow_token), web.get("/", ping)])
    app.add_routes([web.post("/function", function), web.post("/moved", moved)])
    return app


async def _serve(request: web.Request, shown: str, version: str, path: str) -> web.Response:
    if request.method == "GET":
        return _card(version, path, "JSONRPC")
    call = await request.json()
    if (version, call["method"]) == ("1.0", "SendMessage"):
        reply = {"result": {"message": _message(shown)}}
    elif (version, call["method"]) == ("0.3", "message/send"):
        parts = [{"kind": "text", "text": shown}]
        reply = {"result": _message(shown) | {"kind": "message", "role": "agent", "parts": parts}}
    else:
        reply = {"error": {"code": -32601, "message": "no such method"}}
    return web.json_response({"jsonrpc": "2.0", "id": call["id"], **reply})


def _message(text: str) -> dict:
    return raw.agent_message(text, messageId=str(uuid.uuid4()))


def _card(version: str, path: str, binding: str) -> web.Response:
    interface = {"url": f"http://localhost:9000{path}", "protocolVersion": version}
    if version == "1.0":
        interface = {"supportedInterfaces": [interface | {"protocolBinding": binding}]}
    modes = {"defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"]}
    about = {"name": "Hosted", "description": "On a platform.", "version": "1", "capabilities": {}, "skills": []}
    return web.json_response(about | modes | interface)
