"""The task engine: the operations, and the runs that this process owns."""
