"""The tables. Every tenant's key starts with the tenant, and payloads are JSON in `bytea`, which can hold NUL."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Identity,
    Index,
    Integer,
    Interval,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    func,
    null,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY

metadata = MetaData()

# Ids are only compared for equality and byte order, which "C" does fastest and the same on every system.
ID = Text(collation="C")
TIME = DateTime(timezone=True)
WAITING = "state IN (6, 8)"  # for input or for authorization
BY_WAIT = "queued_at > 0"  # true of every run in a queue. A query says so to be given the index of that name
NO_PLACE = {"rank": null(), "account": null(), "queued_at": null()}


def _key(*names: str) -> list[Column[Any]]:
    return [Column(name, ID, primary_key=True) for name in names]


processes = Table(
    "processes",
    metadata,
    Column("epoch", BigInteger, Identity(), primary_key=True),
    Column("seen_at", TIME, nullable=False, server_default=func.now()),
    Column("lease", Interval, nullable=False),
    Column("batch", BigInteger, nullable=False, server_default="0"),  # the last batch that committed
    Column("dead", Boolean, nullable=False, server_default="false"),
)

runs = Table(
    "runs",
    metadata,
    *_key("tenant", "task_id"),
    Column("epoch", BigInteger),  # its owner's; NULL while it waits for one
    Column("caller", ID, nullable=False),
    Column("context_id", ID, nullable=False),
    Column("fingerprint", LargeBinary),  # of a first message that is in flight, for a retry to join
    Column("turn_id", ID),
    Column("turn", LargeBinary),
    Column("stage", SmallInteger, nullable=False),
    Column("opened", Boolean, nullable=False, server_default="false"),
    Column("canceling", Boolean, nullable=False, server_default="false"),
    Column("owed", SmallInteger, nullable=False, server_default="0"),  # turns that the agent has yet to end
    Column("busy_since", Double, nullable=False, server_default="0"),  # Unix time; 0 without a run timeout
    Column("slot", Boolean),  # it counts against the agent's `concurrency`
    Column("down_since", Double, nullable=False, server_default="0"),  # when its turn first found its endpoint down
    # Its place in the agent's queue. All three are NULL unless it waits there, and then it has no owner.
    Column("rank", SmallInteger),
    Column("account", ID),
    Column("queued_at", Double),
    Index("runs_in_flight", "tenant", "fingerprint", unique=True, postgresql_where=text("fingerprint IS NOT NULL")),
    Index("runs_orphaned", "tenant", postgresql_where=text("epoch IS NULL AND rank IS NULL")),
    Index("runs_owned", "epoch", postgresql_where=text("epoch IS NOT NULL")),
    Index("runs_with_slot", "tenant", postgresql_where=text("slot")),
    Index("runs_in_line", "tenant", "rank", "account", "queued_at", postgresql_where=text("account IS NOT NULL")),
    Index("runs_by_wait", "tenant", "queued_at", postgresql_where=text(BY_WAIT)),
)

# What the replicas share about an agent's queue. An agent has no row until it needs one.
queues = Table(
    "queues",
    metadata,
    *_key("tenant"),
    Column("version", BigInteger, nullable=False),  # changes with every write
    Column("paused", Boolean, nullable=False, server_default="false"),
    Column("last_served", ARRAY(Text)),  # an account for each rank
    Column("passed_over", ARRAY(Integer)),
    Column("hold", LargeBinary),  # while the agent is busy or down, or coming back
)

# A task is its snapshot plus the events after `snapshot_seq`. A short task never gets a snapshot.
tasks = Table(
    "tasks",
    metadata,
    *_key("tenant", "id"),
    Column("caller", ID, nullable=False),
    Column("context_id", ID, nullable=False),
    Column("state", SmallInteger, nullable=False),
    Column("updated_at", TIME, nullable=False),  # the status timestamp
    Column("agent_task_id", ID),
    Column("link", LargeBinary, nullable=False),
    Column("snapshot_seq", Integer),
    Column("snapshot_covers", BigInteger),  # bytes of the events up to `snapshot_seq`
    Column("snapshot", LargeBinary),  # without the artifacts, which a listing seldom wants
    Column("artifacts", LargeBinary),
    Column("archived", Integer),  # messages of the history that the snapshot leaves to `archives`
    # While the table is small, any index that starts with the tenant looks as good to the planner as the right one,
    # and the plan is kept as the table grows. Each predicate keeps an index to the queries that it is meant for.
    Index("tasks_by_caller", "tenant", "caller", "updated_at", "id", postgresql_where=text("state > 0")),
    Index("tasks_by_state", "tenant", "caller", "state", "updated_at", "id", postgresql_where=text("state <> 3")),
    Index(
        "tasks_by_context",
        "tenant",
        "context_id",
        "caller",
        "updated_at",
        "id",
        postgresql_where=text("context_id <> ''"),
    ),
    Index("tasks_by_agent_id", "tenant", "agent_task_id", postgresql_where=text("agent_task_id IS NOT NULL")),
    Index("tasks_waiting", "tenant", "updated_at", postgresql_where=text(WAITING)),
)

# The early messages of a long history, a stretch to a row; append-only.
archives = Table(
    "archives",
    metadata,
    *_key("tenant", "task_id"),
    Column("position", Integer, primary_key=True, autoincrement=False),  # how many messages there are up to its last
    Column("messages", LargeBinary, nullable=False),
)

# A caller's total is the sum of its shards. Processes add to different shards so as not to wait for each other.
task_counts = Table(
    "task_counts",
    metadata,
    *_key("tenant", "caller"),
    Column("shard", SmallInteger, primary_key=True),
    Column("total", BigInteger, nullable=False),
)

# A row holds one or more events: see `event_rows`.
events = Table(
    "events",
    metadata,
    *_key("tenant", "task_id"),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("kind", SmallInteger, nullable=False),
    Column("payload", LargeBinary, nullable=False),
    Column("revision", LargeBinary),  # of the row's last event
)

contexts = Table(
    "contexts",
    metadata,
    *_key("tenant", "caller", "id"),
    Column("agent_context_id", Text),  # NULL until the agent has answered; "" if it names no contexts
    Column("replica", Text, nullable=False),
    Column("minted", Boolean, nullable=False),
    Column("first_task_id", ID),  # while it is unnamed: the task whose answer will name it
    Column("updated_at", TIME, nullable=False, server_default=func.now()),
)

# A follow-up or cancel on its way to the run's owner, and the answer that a waiter on any replica can read.
commands = Table(
    "commands",
    metadata,
    *_key("tenant", "id"),
    Column("task_id", ID, nullable=False),
    Column("caller", ID, nullable=False),
    Column("command", LargeBinary),  # NULL once answered
    Column("taken_by", BigInteger),
    Column("answer", LargeBinary),
    Column("expires_at", TIME, nullable=False),
    Index("commands_waiting", "tenant", "task_id", postgresql_where=text("taken_by IS NULL AND answer IS NULL")),
    Index("commands_by_expiry", "expires_at"),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    *_key("tenant", "caller", "key"),
    Column("digest", LargeBinary, nullable=False),
    Column("task_id", ID, nullable=False),
    Column("turn_id", ID, nullable=False),
    Column("expires_at", TIME, nullable=False),
    Index("idempotency_keys_by_expiry", "expires_at"),
)

push_configs = Table(
    "push_configs",
    metadata,
    *_key("tenant", "task_id", "id"),
    Column("sealed", LargeBinary, nullable=False),
)

# One cursor for each push config over its task's events.
outbox = Table(
    "outbox",
    metadata,
    *_key("tenant", "task_id", "config_id"),
    Column("delivered", Integer, nullable=False),
    Column("owed", Integer, nullable=False),
    Column("due_at", TIME, nullable=False, server_default=func.now()),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("failing_since", TIME),
    Column("last_error", Text),
    Index("outbox_by_due", "due_at"),
)

# The addresses that are still an agent's own. Nothing is sent to one that is neither configured nor here.
endpoints = Table("endpoints", metadata, *_key("tenant", "name"))

signing_keys = Table(
    "signing_keys",
    metadata,
    *_key("kid"),
    Column("sealed", LargeBinary, nullable=False),
    Column("created_at", TIME, nullable=False, server_default=func.now()),
)
