"""Storing new runs in PostgreSQL: those of many submits in one statement."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec

from rota_supervisor.store import columns
from rota_supervisor.store.postgres import arrays
from rota_supervisor.store.postgres.session import Session
from rota_supervisor.store.run_records import KEY_GATE_PREFIX, NewRuns, WaitReason

_NAMES = (*columns.SHARED_BY_NEW_RUNS, "state", "waits_for")
_SHARED = ", ".join(columns.SHARED_BY_NEW_RUNS)
_DEFINITION = ", ".join(f"{name} {arrays.sql_types(NewRuns)[name]}" for name in _NAMES)
# Each submit names the slice of the two arrays that holds its runs.
_INSERT = f"""
    insert into runs(id, line, created, {_SHARED}, key, payload, state, waits_for, gate)
    select nextval('run_ids'), (select nextval('lines')) + first + place, %(now)s, {_SHARED}, key, payload,
           case when gate is null then state else 'blocked' end,
           case when gate is null then waits_for else '{WaitReason.GATE}' end, gate
    from json_to_recordset(%(submits)s::json) as submit({_DEFINITION}, first integer, last integer), lateral (
        select *, case when submit.state = 'ready' then '{KEY_GATE_PREFIX}' || key end as gate
        from unnest((%(keys)s::text[])[first:last], (%(payloads)b::bytea[])[first:last])
             with ordinality as given(key, payload, place)) own
    returning id, line
"""


def insert_runs(db: Session, batch: Sequence[NewRuns], now: float) -> list[list[tuple[int, int]]]:
    """For each of the batch, the id and line of each of its runs."""
    rows: list[tuple[int, int]] = []
    for parts in _statements(batch):
        submits = []
        keys = list[str | None]()
        payloads = list[bytes]()
        for runs, part in parts:
            first = len(payloads) + 1
            keys += runs.keys[part]
            payloads += runs.payloads[part]
            submits.append(
                {name: getattr(runs, name) for name in _NAMES} | {"first": first, "last": len(payloads)}
            )
        given = {"submits": msgspec.json.encode(submits).decode(), "keys": keys if any(keys) else None}
        rows += db.rows(_INSERT, given | {"payloads": payloads, "now": now})
    stored = iter(rows)
    return [list(islice(stored, len(runs.payloads))) for runs in batch]


def _statements(batch: Sequence[NewRuns]) -> Iterator[list[tuple[NewRuns, slice]]]:
    parts: list[tuple[NewRuns, slice]] = []
    rows = 0
    for runs in batch:
        for part in arrays.parts(len(runs.payloads)):
            size = min(part.stop, len(runs.payloads)) - part.start
            if rows + size > arrays.ROWS_PER_STATEMENT:
                yield parts
                parts = []
                rows = 0
            parts.append((runs, part))
            rows += size
    if parts:
        yield parts
