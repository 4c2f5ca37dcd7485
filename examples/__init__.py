"""Example agents on the official A2A SDK. They know nothing of the gateway."""
