"""Peers for the tests: an agent and clients on the official SDK, and an agent that a test speaks for."""
