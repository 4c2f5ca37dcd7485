"""/-/agents: the agents that the caller may use."""

from fastapi import FastAPI, Request
from msgspec.structs import replace
from starlette.responses import Response

from bindings.http.calls import JSON, call_from
from gateway.admission.access import no_credential
from gateway.admission.callers import Caller
from gateway.protocol.errors import invalid
from gateway.protocol.events import encode
from service.assembly.components import Components
from service.pages.catalog_entries import Catalog, Entry

_MAX_SEARCH_LENGTH = 256


def add_routes(pages: FastAPI, components: Components) -> None:
    async def agents(request: Request) -> Response:
        caller = await components.handler.identify(call_from(request.scope))
        names = components.handler.usable(caller)
        if caller.anonymous and not names:
            raise no_credential()
        search = {key: request.query_params.get(key, "") for key in ("q", "skill", "tag")}
        for key, value in search.items():
            if len(value) > _MAX_SEARCH_LENGTH:
                raise invalid(key, f"must be at most {_MAX_SEARCH_LENGTH} characters")
        # During a reload, an agent's client goes a moment before the policy that offers it.
        entries = [_entry(components, caller, name) for name in names if name in components.tenants.backends]
        return private_json(Catalog([entry for entry in entries if entry.matches(*search.values())]))

    pages.add_route("/-/agents", agents)


def private_json(value: object) -> Response:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
    return Response(encode(value), headers=headers, media_type=JSON)


def _entry(components: Components, caller: Caller, name: str) -> Entry:
    endpoints = list(components.tenants.backends[name].status())
    configured = [endpoint for endpoint in endpoints if endpoint.role != "former"]
    well = all(endpoint.up and not endpoint.degraded for endpoint in configured)
    entry = Entry(
        name=name,
        health="up" if well else "degraded" if any(endpoint.up for endpoint in configured) else "down",
        card_url=f"{components.addresses.url}/{name}/.well-known/agent-card.json",
        replicas=endpoints if caller.operator else [],
    )
    if card := components.handler.card_for(caller, name):
        return replace(entry, title=card.name, description=card.description, version=card.version, skills=card.skills)
    return entry
