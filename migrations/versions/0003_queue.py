"""The agents' queues: the runs that wait in them, the slots that runs hold, and what replicas share about each."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY

revision = "0003"
down_revision = "0002"

ID = sa.Text(collation="C")


def upgrade() -> None:
    op.add_column("runs", sa.Column("slot", sa.Boolean(), nullable=True))
    op.add_column("runs", sa.Column("down_since", sa.Double(), server_default="0", nullable=False))
    op.add_column("runs", sa.Column("rank", sa.SmallInteger(), nullable=True))
    op.add_column("runs", sa.Column("account", ID, nullable=True))
    op.add_column("runs", sa.Column("queued_at", sa.Double(), nullable=True))
    op.drop_index("runs_orphaned", "runs")
    for name, columns, predicate in (
        ("runs_orphaned", ["tenant"], "epoch IS NULL AND rank IS NULL"),
        ("runs_owned", ["epoch"], "epoch IS NOT NULL"),
        ("runs_with_slot", ["tenant"], "slot"),
        ("runs_in_line", ["tenant", "rank", "account", "queued_at"], "account IS NOT NULL"),
        ("runs_by_wait", ["tenant", "queued_at"], "queued_at > 0"),
    ):
        op.create_index(name, "runs", columns, postgresql_where=sa.text(predicate))
    op.create_table(
        "queues",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("paused", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("last_served", ARRAY(sa.Text()), nullable=True),
        sa.Column("passed_over", ARRAY(sa.Integer()), nullable=True),
        sa.Column("hold", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("tenant"),
    )
