"""Translation between the wire and the model, towards callers and towards agents."""
