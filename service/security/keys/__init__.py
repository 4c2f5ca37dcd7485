"""The gateway's own keys, which sign cards and tokens and encrypt stored secrets."""
