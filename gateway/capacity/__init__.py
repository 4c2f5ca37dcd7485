"""What all callers share in one process, and how they take turns at it: memory, the event loop and connections."""
