"""Statements that take many runs at once, which cost a third as much for each."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

# Rows per statement: few sizes, so that each stays compiled.
INSERT_SIZES = (64, 8, 1)
SUCCEED_SIZES = (64, 1)
SUCCEED_COLUMNS = 7


def parts(total: int, sizes: Sequence[int]) -> Iterator[slice]:
    done = 0
    for size in sizes:
        while total - done >= size:
            yield slice(done, done := done + size)


@functools.cache
def insert(rows: int, has_keys: bool) -> str:
    """It takes the first id and line, what the runs share, and then each one's payload, or state, key and payload."""
    given = ", ".join(f"({row}, {'?, ?' if has_keys else 'null, null'}, ?)" for row in range(rows))
    return f"""
        insert into runs(id, line, state, job, priority, created, due, hold, unique_name, occurrence, parent,
                         has_own_key, key, holding, payload)
        select ? + column1, ? + column1, coalesce(column2, ?), ?, ?, ?, ?, ?, ?, ?, ?, ?,
               column3, column2 is 'ready' and column3 is not null, column4
        from (values {given})"""


@functools.cache
def succeed(rows: int) -> str:
    """It takes, for each run, its start, end, result and size, and the id, seq and worker of its claim."""
    statement = """update runs set state = 'succeeded', holding = 0, error = null,
                   started = {1}, ended = {2}, result = {3}, size = {4}
                   {0} where id = {5} and seq = {6} and worker = {7} and +state = 'running'"""
    if rows == 1:  # joining would cost more than it saves
        return statement.format("", *"?" * SUCCEED_COLUMNS)
    given = ", ".join(["(?, ?, ?, ?, ?, ?, ?)"] * rows)
    return statement.format(f"from (values {given})", *(f"column{n + 1}" for n in range(SUCCEED_COLUMNS)))
