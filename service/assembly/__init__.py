"""A worker's components, built from the config."""
