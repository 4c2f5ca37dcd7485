"""Reaching rows by key, in ways that the planner cannot turn into a scan.

Plans are made once and kept. Given a join with a table that is nearly empty at that moment, the planner reads all of
the table for each row, and goes on doing so as it fills.
"""

from typing import Any

from sqlalchemy import (
    ColumnElement,
    Delete,
    FromClause,
    ScalarSelect,
    Select,
    Table,
    any_,
    column,
    delete,
    func,
    select,
    true,
)


def lookup(value: ColumnElement[Any], table: Table, *conditions: ColumnElement[bool]) -> ScalarSelect[Any]:
    """A value from the row that the conditions name, or NULL."""
    return select(value).select_from(table).where(*conditions).correlate_except(table).limit(1).scalar_subquery()


def lacks(table: Table, *conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    return lookup(true(), table, *conditions).is_(None)


def delete_each(table: Table, source: FromClause, *conditions: ColumnElement[bool]) -> Delete:
    """For each row of `source`, delete the rows that meet the conditions. One that changes meanwhile may stay."""
    matches: Select[Any] = select(column("ctid")).select_from(table).where(*conditions).correlate(source)
    found = matches.offset(0).lateral()  # OFFSET keeps it from being merged into a join
    places = select(found.c.ctid).select_from(source.join(found, true())).correlate(None)
    return delete(table).where(column("ctid") == any_(func.array(places.scalar_subquery())))
