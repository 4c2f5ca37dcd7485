"""The addresses that are still an agent's own."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID = sa.Text(collation="C")


def upgrade() -> None:
    op.create_table(
        "endpoints",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("name", ID, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "name"),
    )
