"""What the two HTTP bindings share: the ASGI app, connections, server-sent events and the client."""
