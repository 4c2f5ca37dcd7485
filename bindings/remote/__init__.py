"""Agents that speak A2A, over whichever binding and version they offer."""
