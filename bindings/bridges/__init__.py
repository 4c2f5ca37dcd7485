"""Services that do not speak A2A, as agents."""
