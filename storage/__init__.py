"""PostgreSQL: the schema, reads, the batching writer, leases, notifications and the embedded server."""
