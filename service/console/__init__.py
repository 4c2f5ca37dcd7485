"""The console: static pages, and the few queries of theirs that A2A has no operation for."""
