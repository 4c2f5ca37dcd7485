"""The HTTP+JSON binding."""
