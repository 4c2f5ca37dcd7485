"""A long history in seconds: SQL copies of the rows that one real task left."""

from collections.abc import Mapping

from sqlalchemy import Table

from storage import schema
from tests.harness import sql

_PREFIX = "00000000-0000-7000-8000-"
_ID = f"('{_PREFIX}' || lpad(to_hex(n), 12, '0'))"
_CONTEXT = f"('{_PREFIX}' || 'c' || lpad(to_hex(n), 11, '0'))"


def id_of_copy(number: int) -> bytes:
    return f"{_PREFIX}{number:012x}".encode()


def copy_task(database: str, task_id: bytes, numbers: range) -> None:
    """Add a copy for each number, each in its own context. They are older than any real task, and ordered by number."""
    (task,) = sql(database, "SELECT * FROM tasks WHERE id = $1", task_id.decode())

    def renamed(column: str) -> str:
        text = f"convert_from({column}, 'UTF8')"
        return (
            f"convert_to(replace(replace({text}, '{task['id']}', {_ID}), '{task['context_id']}', {_CONTEXT}), 'UTF8')"
        )

    def copy(table: Table, key: str, value: str, changes: Mapping[str, str]) -> None:
        names = [column.name for column in table.columns]
        sql(
            database,
            f"""
            WITH original AS MATERIALIZED (SELECT * FROM {table.name} WHERE tenant = $1 AND {key} = $2)
            INSERT INTO {table.name} ({", ".join(names)})
            SELECT {", ".join(changes.get(name, name) for name in names)}
            FROM generate_series({numbers.start}, {numbers.stop - 1}) AS n,
                LATERAL (SELECT * FROM original WHERE n >= 0 OFFSET 0) AS source  -- keeps a copy's rows together
            """,
            task["tenant"],
            value,
        )

    changes = {
        "id": _ID,
        "context_id": _CONTEXT,
        "agent_task_id": _ID,
        "updated_at": "updated_at - interval '1 year' + n * interval '1 second'",
        "snapshot": renamed("snapshot"),
    }
    copy(schema.tasks, "id", task["id"], changes)
    copy(schema.events, "task_id", task["id"], {"task_id": _ID, "payload": renamed("payload")})
    sql(database, "UPDATE task_counts SET total = total + $1", len(numbers))  # one process has made one shard
    sql(database, "VACUUM ANALYZE")  # now, and not by itself in the middle of a measurement
