"""Every agent as an MCP tool. Only `endpoint` and `settings` can be imported without loading the `mcp` package."""
