"""A scripted agent that costs a few microseconds a message, on every binding and version."""
