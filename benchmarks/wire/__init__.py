"""Just enough HTTP/1.1, HTTP/2 and A2A for the agent and the load generator, sharing no code with the gateway."""
