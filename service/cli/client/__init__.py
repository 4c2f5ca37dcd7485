"""The commands that call a running gateway: agents, send and tasks."""
