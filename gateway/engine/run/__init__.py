"""One run: its state machine, and the driver that connects that to the agent and the store."""
