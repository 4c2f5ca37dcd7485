"""The JSON-RPC binding."""
