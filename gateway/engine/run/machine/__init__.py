"""The run's state machine. It has no await, clock, randomness or I/O: start reading at `step.py`."""
