"""The bridges: OpenAI-compatible and plain HTTP services behind, and MCP in front."""

from benchmarks.growth.options import Options
from benchmarks.growth.twins import against_twin
from benchmarks.load.checks import require
from benchmarks.load.client import Client, Send, connect, new_message_id
from benchmarks.load.driver import Action, Sample, drive, sending
from benchmarks.rig import Rig, Server
from benchmarks.script import MESSAGE, Script
from benchmarks.tables import MISSING, Table
from benchmarks.wire.dialects import JSONRPC, Dialect, compact
from benchmarks.wire.template import Template

_CLIENTS = 16
_SMALL, _TOKENS = Send(id_in_text=True), Send(Script(chunks=200), stream=True, id_in_text=True)
_CASES = [
    ("Plain HTTP service, send", "plain", _SMALL),
    ("OpenAI-compatible server, send", "chat", _SMALL),
    ("OpenAI-compatible server, stream of 200 tokens", "chat", _TOKENS),
]
_MCP_VERSION = "2026-07-28"
_MCP_HEADERS = {"mcp-protocol-version": _MCP_VERSION, "mcp-method": "tools/call", "mcp-name": JSONRPC.slug}
_MCP_PARAMS = {
    "name": JSONRPC.slug,
    "arguments": {"message": f"{Script().message().parts[0].text} {MESSAGE}"},
    "_meta": {
        "io.modelcontextprotocol/protocolVersion": _MCP_VERSION,
        "io.modelcontextprotocol/clientCapabilities": {},
    },
}
_MCP_CALL = Template(
    compact({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": _MCP_PARAMS}), {"message": MESSAGE.encode()}
)


async def _call_tool(client: Client) -> None:
    message_id, pieces = new_message_id(), list[bytes]()
    await client.connection.call(b"POST", b"/-/mcp", _MCP_CALL.fill({b"message": message_id}), pieces.append)
    reply = b"".join(pieces)
    require(b'"state":"completed"' in reply and message_id + b"#000000" in reply, "this call's answer", reply)


async def _run(server: Server, dialect: Dialect, action: Action, seconds: float, **headers: str) -> Sample:
    async with connect(server.target, dialect, _CLIENTS, headers) as clients:
        await action(clients[0])
        return await drive(clients, action, seconds, server.meters)


async def measure(rig: Rig, options: Options, table: Table) -> None:
    """A bridge behind must reach half the rate of an A2A agent that gives the same answer."""
    dialects = [dialect for dialect in options.dialects if not dialect.old]
    table.columns = ["Calls/s (gateway CPU µs each)", *(dialect.binding for dialect in dialects), "MCP"]
    bridged = {
        "chat": {"type": "openai", "url": f"{rig.agent_url}/v1", "model": "bench"},
        "plain": {"type": "http", "url": f"{rig.agent_url}/plain"},
    }
    with rig.gateway({"agents": rig.config()["agents"] | bridged}) as gateway:
        native = rig.through(gateway)
        for title, tenant, send in _CASES:
            cells = []
            for dialect in dialects:
                label, sample, twin = f"{title} on {dialect}", None, None
                async with table.attempt(label):
                    twin = await _run(native, dialect, sending(send), options.seconds)
                    sample = await _run(rig.through(gateway, tenant), dialect, sending(send), options.seconds)
                cells.append(against_twin(table, label, sample, twin))
            table.add(title, *cells, MISSING)
        tool = await _run(native, JSONRPC, _call_tool, 2 * options.seconds, **_MCP_HEADERS)
        table.add("A2A agent, called as a tool", *[MISSING] * len(dialects), against_twin(table, "MCP", tool, None))
