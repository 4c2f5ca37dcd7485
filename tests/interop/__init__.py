"""Other SDKs and frameworks through the gateway, each in an environment of its own: `make interop`."""
