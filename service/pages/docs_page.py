"""/-/docs: the OpenAPI document, and a page drawn from it that needs no script and nothing from another host."""

import json
from collections.abc import Iterator
from functools import cache
from html import escape
from typing import Any

from fastapi import FastAPI, Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from bindings import openapi
from service.assembly.components import Components

Json = dict[str, Any]

_HEADERS = {"content-security-policy": "default-src 'none'; style-src 'unsafe-inline'", "vary": "accept"}
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --tint: #8881; --accent: light-dark(#1756c4, #8ab4ff) }
body { font: 15px/1.5 system-ui, sans-serif; margin: 0; display: flex; gap: 2.5rem }
nav { position: sticky; top: 0; box-sizing: border-box; height: 100vh; overflow: auto; flex: none; padding: 1.5rem;
      background: var(--tint); font-size: 14px }
nav a, nav b { display: block; padding: .1rem 0 } nav b { margin-top: 1rem }
main { min-width: 0; max-width: 54rem; padding: 0 1rem 4rem 0 }
a { color: var(--accent); text-decoration: none } a:hover { text-decoration: underline }
section { border-top: 1px solid var(--line); margin-top: 1.5rem } h3 { margin-bottom: .3rem }
code, pre { font: 13px/1.5 ui-monospace, monospace } pre { background: var(--tint); padding: .8rem; overflow: auto }
td { padding: .1rem 1.5rem .1rem 0; vertical-align: top } small { opacity: .7 }
@media (max-width: 800px) { nav { display: none } main { padding: 0 1rem } }
"""


def add_routes(app: FastAPI, components: Components) -> None:
    async def document(_: Request) -> Response:
        return JSONResponse(_document() | {"servers": [{"url": components.addresses.url}]}, headers=_HEADERS)

    async def page(request: Request) -> Response:
        accepted = request.headers.get("accept", "")
        if "json" in accepted and "html" not in accepted:
            return await document(request)
        return HTMLResponse("\n".join(_page(_document(), components.addresses.url)), headers=_HEADERS)

    app.add_route("/-/docs", page)
    app.add_route("/-/docs/openapi.json", document)


_document = cache(openapi.document)


def _page(document: Json, base_url: str) -> Iterator[str]:
    title, schemas = escape(document["info"]["title"]), dict(sorted(document["components"]["schemas"].items()))
    operations = [(verb, path, each) for path, verbs in document["paths"].items() for verb, each in verbs.items()]
    example = json.dumps(schemas["SendMessageRequest"]["examples"][0])
    yield f"""<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><style>{_STYLE}</style>
<nav><b>Operations</b>{"".join(_link(each["operationId"]) for *_, each in operations)}
<b>Types</b>{"".join(map(_link, schemas))}</nav>
<main><h1>{title}</h1>
<p>{escape(document["info"]["description"])} Send a credential as <code>Authorization: Bearer</code> or
<code>X-API-Key</code>. JSON-RPC takes the same operations and types at <code>POST /{{tenant}}</code>, and gRPC as
<code>lf.a2a.v1.A2AService</code>. For tools there is <a href="docs/openapi.json">openapi.json</a>.</p>
<pre>curl {escape(base_url)}/AGENT/message:send -H 'Content-Type: application/json' \\
  -d '{escape(example)}'</pre><h2>Operations</h2>"""
    for verb, path, operation in operations:
        yield _operation(verb, path, operation)
    yield "<h2>Types</h2>"
    for name, schema in schemas.items():
        yield _section(name, f"<p>{escape(schema.get('description', ''))}</p>{_type(schema)}")
    yield "</main></html>"


def _operation(verb: str, path: str, operation: Json) -> str:
    rows = [(each["name"], _type(each["schema"]), f"in the {each['in']}") for each in operation["parameters"]]
    for label, holder in (("Body", operation.get("requestBody", {})), ("Reply", operation["responses"]["200"])):
        rows += [(label, _type(body["schema"]), media) for media, body in holder.get("content", {}).items()]
    route = f"<code><b>{verb.upper()}</b> {escape(path)}</code>"
    return _section(operation["operationId"], f"{route}<p>{escape(operation['summary'])}</p>{_table(rows)}")


def _type(schema: Json) -> str:
    if "$ref" in schema:
        return _link(schema["$ref"].rpartition("/")[2])
    if "enum" in schema:
        return "<br>".join(f"<code>{escape(value)}</code>" for value in schema["enum"])
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    if "additionalProperties" in schema:
        return f"map of {_type(schema['additionalProperties'])}"
    if "properties" in schema:
        notes = {option["required"][0]: "exactly one of these" for option in schema.get("oneOf", ())}
        notes |= dict.fromkeys(schema.get("required", ()), "required")
        return _table([(name, _type(each), notes.get(name, "")) for name, each in schema["properties"].items()])
    return escape(schema.get("format") or schema.get("contentEncoding") or schema.get("type", "any JSON"))


def _table(rows: list[tuple[str, str, str]]) -> str:
    cells = (
        f"<tr><td><code>{escape(name)}</code><td>{html}<td><small>{escape(note)}</small>" for name, html, note in rows
    )
    return f"<table>{''.join(cells)}</table>"


def _section(name: str, html: str) -> str:
    return f'<section id="{escape(name)}"><h3>{escape(name)}</h3>{html}</section>'


def _link(name: str) -> str:
    return f'<a href="#{escape(name)}">{escape(name)}</a>'
