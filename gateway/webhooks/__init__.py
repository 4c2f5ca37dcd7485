"""Push notifications: their configs, and their delivery."""
