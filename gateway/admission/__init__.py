"""The one path that every request takes: callers, access, limits and cards."""
