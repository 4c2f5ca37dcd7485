"""Alembic's entry point. `storage.migrate` supplies the connection, inside a transaction that holds the lock."""

from alembic import context

from storage.migrate import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
