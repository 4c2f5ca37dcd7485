"""Finding out who calls: API keys, certificates and the tokens of issuers."""
