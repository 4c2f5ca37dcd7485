"""Failures that an operator can mend."""


class StartError(Exception):
    """A command cannot do its work. The text says why, and is printed without a traceback."""
