"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "processes",
        sa.Column("epoch", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("seen_at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.Column("lease", sa.Interval(), nullable=False),
        sa.Column("batch", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("dead", sa.Boolean(), server_default="false", nullable=False),
        sa.PrimaryKeyConstraint("epoch"),
    )
    op.create_table(
        "runs",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=True),
        sa.Column("caller", ID, nullable=False),
        sa.Column("context_id", ID, nullable=False),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=True),
        sa.Column("turn_id", ID, nullable=True),
        sa.Column("turn", sa.LargeBinary(), nullable=True),
        sa.Column("stage", sa.SmallInteger(), nullable=False),
        sa.Column("opened", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("canceling", sa.Boolean(), server_default="false", nullable=False),
        sa.PrimaryKeyConstraint("tenant", "task_id"),
    )
    op.create_index(
        "runs_in_flight",
        "runs",
        ["tenant", "fingerprint"],
        unique=True,
        postgresql_where=sa.text("fingerprint IS NOT NULL"),
    )
    op.create_index("runs_orphaned", "runs", ["tenant"], postgresql_where=sa.text("epoch IS NULL"))
    op.create_table(
        "tasks",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("id", ID, nullable=False),
        sa.Column("caller", ID, nullable=False),
        sa.Column("context_id", ID, nullable=False),
        sa.Column("state", sa.SmallInteger(), nullable=False),
        sa.Column("updated_at", TIME, nullable=False),
        sa.Column("agent_task_id", ID, nullable=True),
        sa.Column("link", sa.LargeBinary(), nullable=False),
        sa.Column("snapshot_seq", sa.Integer(), nullable=True),
        sa.Column("snapshot_covers", sa.BigInteger(), nullable=True),
        sa.Column("snapshot", sa.LargeBinary(), nullable=True),
        sa.Column("artifacts", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index(
        "tasks_by_agent_id", "tasks", ["tenant", "agent_task_id"], postgresql_where=sa.text("agent_task_id IS NOT NULL")
    )
    op.create_index(
        "tasks_by_caller", "tasks", ["tenant", "caller", "updated_at", "id"], postgresql_where=sa.text("state > 0")
    )
    op.create_index(
        "tasks_by_context",
        "tasks",
        ["tenant", "context_id", "caller", "updated_at", "id"],
        postgresql_where=sa.text("context_id <> ''"),
    )
    op.create_index(
        "tasks_by_state",
        "tasks",
        ["tenant", "caller", "state", "updated_at", "id"],
        postgresql_where=sa.text("state <> 3"),
    )
    op.create_table(
        "task_counts",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("caller", ID, nullable=False),
        sa.Column("shard", sa.SmallInteger(), nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "caller", "shard"),
    )
    op.create_table(
        "events",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("seq", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.SmallInteger(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "task_id", "seq"),
    )
    op.create_table(
        "contexts",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("caller", ID, nullable=False),
        sa.Column("id", ID, nullable=False),
        sa.Column("agent_context_id", sa.Text(), nullable=True),
        sa.Column("replica", sa.Text(), nullable=False),
        sa.Column("minted", sa.Boolean(), nullable=False),
        sa.Column("first_task_id", ID, nullable=True),
        sa.Column("updated_at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "caller", "id"),
    )
    op.create_table(
        "commands",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("id", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("caller", ID, nullable=False),
        sa.Column("command", sa.LargeBinary(), nullable=True),
        sa.Column("taken_by", sa.BigInteger(), nullable=True),
        sa.Column("answer", sa.LargeBinary(), nullable=True),
        sa.Column("expires_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "id"),
    )
    op.create_index("commands_by_expiry", "commands", ["expires_at"])
    op.create_index(
        "commands_waiting",
        "commands",
        ["tenant", "task_id"],
        postgresql_where=sa.text("taken_by IS NULL AND answer IS NULL"),
    )
    op.create_table(
        "idempotency_keys",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("caller", ID, nullable=False),
        sa.Column("key", ID, nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("turn_id", ID, nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "caller", "key"),
    )
    op.create_index("idempotency_keys_by_expiry", "idempotency_keys", ["expires_at"])
    op.create_table(
        "push_configs",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("id", ID, nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "task_id", "id"),
    )
    op.create_table(
        "outbox",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("task_id", ID, nullable=False),
        sa.Column("config_id", ID, nullable=False),
        sa.Column("delivered", sa.Integer(), nullable=False),
        sa.Column("owed", sa.Integer(), nullable=False),
        sa.Column("due_at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("failing_since", TIME, nullable=True),
        sa.Column("last_error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("tenant", "task_id", "config_id"),
    )
    op.create_index("outbox_by_due", "outbox", ["due_at"])
    op.create_table(
        "signing_keys",
        sa.Column("kid", ID, nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("kid"),
    )
    _tune()


def _tune() -> None:
    # Rows here live for moments. Vacuuming by a fixed count keeps the dead ones from piling up in the indexes.
    for table in ("processes", "runs", "commands", "outbox", "task_counts"):
        op.execute(f"ALTER TABLE {table} SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000)")
    # The default compression would cost more than all else that is done with a large payload.
    has_lz4 = "SELECT 'lz4' = ANY(enumvals) FROM pg_settings WHERE name = 'default_toast_compression'"
    change = "SET COMPRESSION lz4" if op.get_bind().scalar(sa.text(has_lz4)) else "SET STORAGE EXTERNAL"
    for table, column in (("runs", "turn"), ("events", "payload"), ("tasks", "snapshot"), ("tasks", "artifacts")):
        op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} {change}")
