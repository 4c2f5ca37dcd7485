"""Between bytes and the model: what the dialects are made of."""
