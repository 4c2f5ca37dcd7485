"""/-/agents: the agents that the caller may use."""

from fastapi import FastAPI, Request
from msgspec.structs import replace
from starlette.responses import Response

from bindings.http.calls import JSON, call_from
from gateway.access import no_credential
from gateway.callers import Caller
from gateway.errors import invalid
from gateway.events import encode
from service.catalog_entries import Catalog, Entry
from service.parts import Parts

_MAX_SEARCH_LENGTH = 256


def add_routes(pages: FastAPI, parts: Parts) -> None:
    async def agents(request: Request) -> Response:
        caller = await parts.front.identify(call_from(request.scope))
        names = parts.front.usable(caller)
        if caller.anonymous and not names:
            raise no_credential()
        search = {key: request.query_params.get(key, "") for key in ("q", "skill", "tag")}
        for key, value in search.items():
            if len(value) > _MAX_SEARCH_LENGTH:
                raise invalid(key, f"must be at most {_MAX_SEARCH_LENGTH} characters")
        # During a reload, an agent's client goes a moment before the policy that offers it.
        entries = [_entry(parts, caller, name) for name in names if name in parts.tenants.backends]
        return private_json(Catalog([entry for entry in entries if entry.matches(*search.values())]))

    pages.add_route("/-/agents", agents)


def private_json(value: object) -> Response:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
    return Response(encode(value), headers=headers, media_type=JSON)


def _entry(parts: Parts, caller: Caller, name: str) -> Entry:
    replicas = list(parts.tenants.backends[name].status())
    up = sum(replica.up for replica in replicas)
    entry = Entry(
        name=name,
        health="up" if up == len(replicas) else "degraded" if up else "down",
        card_url=f"{parts.addresses.url}/{name}/.well-known/agent-card.json",
        replicas=replicas if caller.operator else [],
    )
    if card := parts.front.card_for(caller, name):
        return replace(entry, title=card.name, description=card.description, version=card.version, skills=card.skills)
    return entry
