"""Writing the rows of a `ChangeSet` to PostgreSQL."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

from rota_protocol.values.output import Output
from rota_supervisor.store import columns
from rota_supervisor.store.changes import Columns, Update
from rota_supervisor.store.postgres import arrays
from rota_supervisor.store.postgres.pipeline import Pipeline
from rota_supervisor.store.run_records import MAX_ATTEMPTS_KEPT, AttemptRow, Claim

_ADD_ATTEMPTS = f"""
    with given as (
        select * from {arrays.unnest(AttemptRow)} as given({columns.ATTEMPT})),
    surplus as (
        delete from attempts where ctid = any (array (
            select older.ctid from given, lateral (
                select ctid from attempts where run = given.run
                order by position desc offset {MAX_ATTEMPTS_KEPT - 1}) older)))
    insert into attempts({columns.ATTEMPT}, output_end)
    select *, coalesce((select total from outputs where run = given.run), 0) from given
"""
_SAVE_OUTPUTS = """
    insert into outputs(run, total, data) select * from unnest(%s::bigint[], %s::bigint[], %b::bytea[])
    on conflict (run) do update set total = excluded.total, data = excluded.data
"""


def update_runs(db: Pipeline, update: Update) -> None:
    types = arrays.sql_types(Columns)
    for part in arrays.parts(len(update.runs)):
        runs = update.runs[part]
        guard = None
        given: list[Any] = [arrays.literal([run.id for run in runs])]
        if isinstance(runs[0], Claim):
            claims = cast(Sequence[Claim], runs)
            given += (
                arrays.literal([one.seq for one in claims]),
                arrays.of_text([one.worker for one in claims]),
            )
            guard = "node is not null" if claims[0].cancelling else "node is not null and not runs.cancelling"
        given += [arrays.value(types[name], values[part]) for name, values in update.each.items()]
        statement = _update(update.state, tuple(update.each), update.cleared, guard)
        db.send(statement, [*given, len(runs)])


@functools.cache
def _update(state: str, names: tuple[str, ...], cleared: tuple[str, ...], guard: str | None) -> str:
    """It takes the ids, with a `guard` the seqs and workers of the claims, the named columns, and the count."""
    types = {"id": "bigint"} | ({"seq": "bigint", "worker": "text"} if guard else {})
    types |= {name: arrays.sql_types(Columns)[name] for name in names}
    assigned = [f"state = '{state}'", *(f"{name} = given.{name}" for name in names)]
    assigned += [f"{name} = null" for name in (*cleared, *(["node"] if guard else []))]
    token = guard and f"and runs.seq = given.seq and runs.worker = given.worker and {guard}"
    return f"""
        with updated as (
            update runs set {", ".join(assigned)}
            from unnest({", ".join(map(arrays.parameter, types.values()))}) as given({", ".join(types)})
            where runs.id between given.id and given.id {token or ""} returning 1)
        select conflict('a claim was taken over, or cancelled from another node')
        from updated having count(*) <> %s::int"""


def add_attempts(db: Pipeline, attempts: Sequence[AttemptRow]) -> None:
    """Their output is stored already."""
    for part in arrays.parts(len(attempts)):
        db.send(_ADD_ATTEMPTS, arrays.of_records(attempts[part]))


def save_outputs(db: Pipeline, outputs: Mapping[int, Output]) -> None:
    totals, data = zip(*outputs.values(), strict=True)
    db.send(_SAVE_OUTPUTS, [arrays.literal(list(outputs)), arrays.literal(totals), arrays.of_bytes(data)])
