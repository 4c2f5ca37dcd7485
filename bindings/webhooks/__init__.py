"""Push notifications on the wire: which addresses may be called, and the request that calls them."""
