"""The interfaces between the core and the bindings, the store and the service."""
