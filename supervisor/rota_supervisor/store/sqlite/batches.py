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
    """It takes the first id and line, what the runs share, their payloads, and their states and keys or one state."""
    payloads, states, keys = 11, 11 + rows, 11 + 2 * rows
    given = ", ".join(
        f"({row}, ?{payloads + row}, "
        + (f"?{states + row}, ?{keys + row})" if has_keys else f"?{states}, null)")
        for row in range(rows)
    )
    return f"""
        insert into runs(id, line, payload, state, key, holding, job, priority, created, due, hold, unique_name,
                         occurrence, parent)
        select ?1 + column1, ?2 + column1, column2, column3, column4, column3 = 'ready' and column4 is not null,
               ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10
        from (values {given})"""


@functools.cache
def succeed(rows: int) -> str:
    """It takes, for each run, its start, end, result and size, and the id, seq and worker of its claim."""
    # Joining costs more than it saves for a single row.
    given = "" if rows == 1 else f"from (values {', '.join(['(?, ?, ?, ?, ?, ?, ?)'] * rows)})"
    c = "?" if rows == 1 else "column"
    return f"""
        update runs set state = 'succeeded', holding = 0, error = null,
                        started = {c}1, ended = {c}2, result = {c}3, size = {c}4
        {given} where id = {c}5 and seq = {c}6 and worker = {c}7 and +state = 'running'"""
