"""The `hold` step of the script in tests/interop/model.py, for agents that have no model."""

import os

import httpx

_http = httpx.AsyncClient(base_url=os.environ["MODEL_URL"], timeout=None, limits=httpx.Limits(max_connections=None))


async def count(gate=None):
    """The script's three tokens."""
    yield "one "
    if gate:
        await _http.get(f"/gates/{gate}")
    yield "two "
    yield "three"
