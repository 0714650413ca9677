"""Sending a column of many rows as one array, which a statement turns back into rows with `unnest`."""

from __future__ import annotations

import functools
import typing
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

# Keeps each statement far shorter than the wait after which the connection counts as dead.
ROWS_PER_STATEMENT = 5000

_SQL_TYPES = {bool: "boolean", int: "bigint", float: "float8", bytes: "bytea", str: "text"}


def parts(total: int) -> Iterator[slice]:
    return (slice(start, start + ROWS_PER_STATEMENT) for start in range(0, total, ROWS_PER_STATEMENT))


@functools.cache
def sql_types(record: type) -> dict[str, str]:
    """By the annotations of a record's fields. That of a list is its items'."""
    found = {}
    for name, hint in typing.get_type_hints(record).items():
        kind = hint
        while inner := typing.get_args(kind):
            kind = inner[0]
        found[name] = next(sql for python, sql in _SQL_TYPES.items() if issubclass(kind, python))
    return found


def literal(values: Sequence[float | str | None]) -> str:
    """For numbers, flags and workers' ids, which read the same in JSON. psycopg takes ten times as long over a list."""
    return f"{{{msgspec.json.encode(values).decode()[1:-1]}}}"


def parameter(sql_type: str) -> str:
    return f"%{'b' if sql_type == 'bytea' else 's'}::{sql_type}[]"


def value(sql_type: str, values: list[Any]) -> object:
    """What to pass for `parameter`."""
    if sql_type == "text":
        return [item and str(item) for item in values]
    return values if sql_type == "bytea" else literal(values)
