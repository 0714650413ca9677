"""Steps, messages and cascades in PostgreSQL. Whoever may wake a run locks its row first, so no wake-up is missed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import starmap

from rota_supervisor.store import columns
from rota_supervisor.store.later import Later
from rota_supervisor.store.postgres import arrays
from rota_supervisor.store.postgres.pipeline import Pipeline
from rota_supervisor.store.run_records import Claim
from rota_supervisor.store.summary import Summary
from rota_supervisor.store.workflows import Cascade, ChildRow, StepKey, StepRow, WaitRow

_TYPES = arrays.sql_types(StepRow)
_STEPS = f"""
    select {columns.STEP} from (
        select *, sum(coalesce(length(result), 0)) over (order by position) - coalesce(length(result), 0) as earlier
        from steps where run = %s::bigint and position > %s::bigint order by position limit %s::int) page
    where earlier < %s::bigint order by position
"""
_WAITS = f"""
    select {columns.STEP},
           children > 0 and (exists (select from cascades where run = step.run offset 0) or (
               select id from runs
               where parent = step.run and {columns.IS_OPEN} = 1 and -id between -last_child and -first_child
               order by -id limit 1) is not null),
           oldest.id, oldest.sent
    from (select open.* from unnest(%s::bigint[]) as given(id),
               lateral (select * from steps where run = given.id and ended is null offset 0) open
          union all
          select named.* from unnest(%s::bigint[], %b::text[], %s::bigint[]) as given(run, name, number), lateral (
               select * from steps where (run, name, number) = (given.run, given.name, given.number) offset 0) named
    ) step left join lateral (
        select id, sent from messages
        where run = step.run and name in (select json_array_elements_text(step.messages::json))
          and step.messages is not null
        order by id limit 1) oldest on true
"""
_SAVE = f"""
    insert into steps({columns.STEP}) select * from unnest({", ".join(map(arrays.parameter, _TYPES.values()))})
    on conflict (run, name, number) do update set {columns.STEP_CHANGES} where steps.ended is null
"""
_UNDER_CLAIM = """
    with updated as (
        update runs set steps = given.steps, size = given.size, losses = given.losses
        from unnest(%s::bigint[], %s::bigint[], %s::text[], %s::bigint[], %s::bigint[], %s::bigint[])
             as given(id, seq, worker, steps, size, losses)
        where runs.id between given.id and given.id and runs.seq = given.seq and runs.worker = given.worker
          and node is not null
        returning 1)
    select conflict('a step came under a claim that was taken over') from updated having count(*) <> %s::int
"""
_REOPEN = """
    with reopened as (
        update steps set ended = null, failed = null, steps_at_end = null
        where run = %(run)s::bigint and failed is not null
          and steps_at_end = (select runs.steps from runs where id = %(run)s::bigint)
        returning 1)
    select count(*), (select count(failed) from steps where run = %(run)s::bigint) - count(*) from reopened
"""
_CHILDREN = f"""
    select {columns.CHILD} from runs
    where parent = %s::bigint and {columns.IS_OPEN} = %s::int and -id < -%s::bigint and -id >= -%s::bigint
      and (not %s or state <> 'succeeded')
    order by -id desc limit %s::int
"""
_TAKE_MESSAGES = """
    delete from messages where ctid = any (array (
        select found.ctid from unnest(%s::bigint[], %s::bigint[]) as given(run, id),
             lateral (select ctid from messages where run = given.run and id = given.id offset 0) found))
    returning run, id, name, value
"""
_SAVE_CASCADES = """
    with done as (delete from cascades where run = any (%s::bigint[]))
    insert into cascades select * from unnest(%s::bigint[], %b::text[], %s::bigint[])
    on conflict (run) do update set action = excluded.action, after = excluded.after
"""


class PostgresWorkflows:
    def __init__(self, db: Pipeline, summary: Summary) -> None:
        self._db = db
        self._summary = summary

    def steps(self, run: int, after: int, limit: int, size: int) -> list[StepRow]:
        return list(starmap(StepRow, self._db.rows(_STEPS, [run, after, limit, size])))

    def waits(self, runs: Collection[int] = (), keys: Collection[StepKey] = ()) -> list[WaitRow]:
        given = [
            arrays.literal(list(runs)),
            arrays.literal([run for run, _, _ in keys]),
            arrays.of_text([name for _, name, _ in keys]),
            arrays.literal([number for _, _, number in keys]),
        ]
        return [WaitRow(StepRow(*row[:-3]), *row[-3:]) for row in self._db.rows(_WAITS, given)]

    def save(self, steps: Sequence[StepRow], claims: Collection[Claim] = ()) -> None:
        if claims:
            names = ("id", "seq", "worker", "steps", "size", "losses")
            given = [arrays.literal([getattr(claim, name) for claim in claims]) for name in names]
            self._db.send(_UNDER_CLAIM, [*given, len(claims)])
        for part in arrays.parts(len(steps)):
            own = steps[part]
            self._db.send(
                _SAVE,
                [arrays.value(kind, [getattr(step, name) for step in own]) for name, kind in _TYPES.items()],
            )

    def reopen(self, run: int) -> tuple[int, int]:
        counts: tuple[int, int] = self._db.row(_REOPEN, {"run": run})
        return counts

    def children(
        self, run: int, have_ended: bool, after: int, last: int, limit: int, only_failed: bool = False
    ) -> list[ChildRow]:
        given = [run, int(not have_ended), after, last, only_failed, limit]
        return list(starmap(ChildRow, self._db.rows(_CHILDREN, given)))

    def unfinished(self, unique: str) -> list[int]:
        return self._db.column("select id from runs where unique_name = %s and ended is null", [unique])

    def unread(self, run: int) -> tuple[int, int]:
        query = (
            "select count(*), coalesce(sum(length(value)), 0)::bigint from messages where run = %s::bigint"
        )
        found: tuple[int, int] = self._db.row(query, [run])
        return found

    def send(self, runs: Sequence[int], name: str, value: bytes, now: float) -> None:
        query = "insert into messages(run, name, sent, value) select unnest(%s::bigint[]), %s, %s, unnest(%b::bytea[])"
        self._db.send(query, [arrays.literal(runs), name, now, arrays.of_bytes([value] * len(runs))])

    def take_messages(self, ids: Collection[tuple[int, int]]) -> dict[tuple[int, int], tuple[str, bytes]]:
        rows = self._db.rows(_TAKE_MESSAGES, list(map(arrays.literal, zip(*ids, strict=True))))
        return {row[:2]: row[2:] for row in rows}

    def save_cascades(self, cascades: Sequence[Cascade], done: Collection[int] = ()) -> None:
        given = [
            arrays.literal(list(done)),
            arrays.literal([one.run for one in cascades]),
            arrays.of_text([one.action for one in cascades]),
            arrays.literal([one.after for one in cascades]),
        ]
        self._db.send(_SAVE_CASCADES, given)
        self._summary.has_cascades |= bool(cascades)

    def cascades(self, limit: int) -> Later[list[Cascade]]:
        query = (
            "select run, action, after from cascades order by run desc limit %s::int for update skip locked"
        )
        return self._db.send(query, [limit]).then(lambda rows: list(starmap(Cascade, rows)))
