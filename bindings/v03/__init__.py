"""A2A 0.3. The rest of the gateway knows only the 1.0 model."""
