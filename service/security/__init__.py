"""Credentials, keys and TLS: the libraries and I/O behind the access rules."""
