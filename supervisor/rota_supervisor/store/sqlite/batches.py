"""Statements that take many runs at once, which cost a third as much for each."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from rota_supervisor.store.records import Claim

# Rows per statement: few sizes, so that each stays compiled.
INSERT_SIZES = (64, 8, 1)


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


def stretches(claims: Sequence[Claim]) -> list[list[Any]]:
    """Claims whose ids and seqs rise together, as the worker, seq less id, and the first and last id."""
    found: list[list[Any]] = []
    last: list[Any] = [None] * 4
    for claim in claims:
        if claim.id - 1 == last[3] and claim.seq - claim.id == last[1] and claim.worker == last[0]:
            last[3] = claim.id
        else:
            found.append(last := [claim.worker, claim.seq - claim.id, claim.id, claim.id])
    return found
