"""Deadlines, the turns that an agent owes, revisions of a task, and the archives of long histories."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.Text(collation="C")


def upgrade() -> None:
    # First, since it takes the longest, and holds up only writes until the columns below are added.
    op.create_index("tasks_waiting", "tasks", ["tenant", "updated_at"], postgresql_where=sa.text("state IN (6, 8)"))
    op.add_column("runs", sa.Column("owed", sa.SmallInteger(), server_default="0", nullable=False))
    op.add_column("runs", sa.Column("busy_since", sa.Double(), server_default="0", nullable=False))
    op.add_column("events", sa.Column("revision", sa.LargeBinary(), nullable=True))
    op.add_column("tasks", sa.Column("archived", sa.Integer(), nullable=True))
    op.create_table(
        "archives",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("messages", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "task_id", "position"),
    )
    has_lz4 = "SELECT 'lz4' = ANY(enumvals) FROM pg_settings WHERE name = 'default_toast_compression'"
    change = "SET COMPRESSION lz4" if op.get_bind().scalar(sa.text(has_lz4)) else "SET STORAGE EXTERNAL"
    for table, column in (("events", "revision"), ("archives", "messages")):
        op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} {change}")
