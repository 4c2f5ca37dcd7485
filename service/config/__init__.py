"""The config: from a file, the environment and flags to checked settings."""
