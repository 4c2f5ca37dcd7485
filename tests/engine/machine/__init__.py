"""The run's machine on its own: no clock, socket or database."""
