"""The protocol's model and rules, and the data that the gateway stores about them. Nothing here does I/O."""
