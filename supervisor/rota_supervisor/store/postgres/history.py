"""Reading and pruning runs in PostgreSQL."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import starmap

from rota_protocol.messages.model import State
from rota_protocol.values.output import Output
from rota_supervisor.store import columns
from rota_supervisor.store.later import Later
from rota_supervisor.store.postgres import arrays, counts, scans
from rota_supervisor.store.postgres.pipeline import Pipeline
from rota_supervisor.store.run_records import MOST_HOLDERS_READ, AttemptRow, CauseCount, HistoryEntry, RunRow
from rota_supervisor.store.scans import Scan, Scanned
from rota_supervisor.store.summary import Summary, group_counts
from rota_supervisor.store.workflows import Spread

_ALL = "select id from runs where id < %(before)s::bigint order by id desc limit %(limit)s::int"
_OF_KEY = """
    select id from runs
    where key = %(key)s and key <> '' and -id > -%(before)s::bigint
      and coalesce(state = %(state)s, true) and coalesce(job = %(job)s, true)
    order by -id limit %(limit)s::int
"""
_OF_STATE_OR_JOB = """
    select id from (
        select job, state from counts where coalesce(state = %(state)s, true) and coalesce(job = %(job)s, true)
        group by job, state having sum(runs) > 0) kinds,
    lateral (
        select id from runs where state = kinds.state and job = kinds.job and -id > -%(before)s::bigint
        order by -id limit %(limit)s::int) newest
    order by id desc limit %(limit)s::int
"""
_HOLDERS = f"""
    select run from gate_holders where gate = %(gate)s union all
    select id from runs where limit_gate = %(gate)s and {columns.HOLDS_LIMIT} limit {MOST_HOLDERS_READ}
"""
_OLDEST_DUE = """
    select min(due) from (
        select job, state from counts where state in ('ready', 'blocked')
        group by job, state having sum(runs) > 0) kinds,
    lateral (select due from runs where state = kinds.state and job = kinds.job order by -id desc limit 1) first
"""
_UNCOUNT = counts.add_to_counts(
    "(select job, state, -count(*), -sum(size) from deleted group by job, state) gone"
)
_UNCOUNT_CAUSES = counts.add_to_causes(
    "(select cause, min(job), -count(*), 0, 0, 'infinity'::float8 from deleted "
    "where cause is not null group by cause) gone"
)
_ADD_TO_CAUSES = counts.add_to_causes(arrays.unnest(CauseCount))
_DELETE_THEIR_ROWS = ", ".join(
    f"their_{table} as (delete from {table} where run = any (array (select id from deleted)))"
    for table in columns.TABLES_BY_RUN
)
_DELETE = f"""
    with deleted as (
        delete from runs where id = any (array (
            select id from runs where id = any (%s::bigint[]) and coalesce(ended, 'infinity') <= %s
            for update skip locked))
        returning id, job, state, size, steps, cause),
    uncaused as ({_UNCOUNT_CAUSES}),
    {_DELETE_THEIR_ROWS},
    cascaded as (
        insert into cascades select id, '{Spread.PRUNE}', 0 from deleted
        where steps > 0 and exists (select from runs where parent = deleted.id offset 0)
        on conflict (run) do update set action = excluded.action, after = 0)
    {_UNCOUNT}
"""
_ADD_TO_COUNTS = counts.add_to_counts("unnest(%b::text[], %b::text[], %s::bigint[], %s::bigint[])")
_FIRST_ENDED = "order by ended limit %(limit)s::int"
_OLDEST = [
    "select * from ("
    + " union all ".join(f"({select} {_FIRST_ENDED})" for select in columns.roots_in_history("runs", failed))
    + f") roots {_FIRST_ENDED}"
    for failed in (False, True)
]
_COUNTS_BY_JOB = (
    "select job, state, sum(runs)::bigint from counts {} group by job, state having sum(runs) > 0"
)


class PostgresHistory:
    def __init__(self, db: Pipeline, summary: Summary) -> None:
        self._db = db
        self._summary = summary

    def runs(
        self, ids: Collection[int], *, whole: bool = False, lock: bool = False
    ) -> Later[dict[int, RunRow]]:
        query = f"""select {columns.WHOLE_RUN if whole else columns.RUN} from runs where id = any (%s::bigint[])
                    {"order by id for no key update" if lock else ""}"""
        found = self._db.send(query, [arrays.literal(list(ids))])
        return found.then(lambda rows: {run.id: run for run in starmap(RunRow, rows)})

    def ids(
        self, state: State | None, job: str | None, key: str | None, before: int | None, limit: int
    ) -> list[int]:
        self.write_counts()
        query = _OF_KEY if key is not None else _OF_STATE_OR_JOB if state or job is not None else _ALL
        below = 2**63 - 1 if before is None else before
        given = {"state": state and state.value, "job": job, "key": key, "before": below, "limit": limit}
        return self._db.column(query, given)

    def scan(self, scan: Scan) -> Scanned:
        self.write_counts()
        return scans.step(self._db, scan)

    def holders(self, gate: str) -> list[int]:
        return self._db.column(_HOLDERS, {"gate": gate})

    def place(self, run: RunRow, most: int) -> int:
        query = """select count(*) from (
                       select from runs where gate = %s and line < %s::bigint order by line limit %s::bigint) ahead"""
        return int(self._db.value(query, [run.gate, run.line, most]))

    def outputs(self, ids: Collection[int]) -> dict[int, Output]:
        query = "select run, total, data from outputs where run = any (%s::bigint[])"
        return {
            run: Output(total, data) for run, total, data in self._db.rows(query, [arrays.literal(list(ids))])
        }

    def attempts(self, run_id: int) -> list[AttemptRow]:
        query = f"select {columns.ATTEMPT} from attempts where run = %s::bigint order by position"
        return [AttemptRow(*row) for row in self._db.rows(query, [run_id])]

    def counts(self, job: str | None = None) -> dict[State, int]:
        self.write_counts()
        if job is None:
            rows = self._db.rows("select state, sum(runs)::bigint from counts group by state")
        else:
            rows = self._db.rows(
                "select state, sum(runs)::bigint from counts where job = %s group by state", [job]
            )
        return dict.fromkeys(State, 0) | {State(state): runs for state, runs in rows}

    def counts_by_job(self, jobs: Collection[str] | None = None) -> Later[dict[str, dict[State, int]]]:
        self.write_counts()
        if jobs is None:
            return self._db.send(_COUNTS_BY_JOB.format("")).then(group_counts)
        query = _COUNTS_BY_JOB.format("where job = any (%b::text[])")
        return self._db.send(query, [arrays.of_text(jobs)]).then(group_counts)

    def oldest_due(self) -> float | None:
        self.write_counts()
        due: float | None = self._db.value(_OLDEST_DUE)
        return due

    def size(self) -> Later[int]:
        self.write_counts()
        return self._db.send("select coalesce(sum(bytes), 0)::bigint from counts").then(
            lambda rows: rows[0][0]
        )

    def oldest(self, failed: bool, limit: int) -> Later[list[HistoryEntry]]:
        found = self._db.send(_OLDEST[failed], {"limit": limit})
        return found.then(lambda rows: list(starmap(HistoryEntry, rows)))

    def delete(self, runs: Sequence[HistoryEntry]) -> None:
        """Leaves those that another node is deleting, or has retried since."""
        self._db.send(_DELETE, [arrays.literal([run.id for run in runs]), max(run.ended for run in runs)])
        self._summary.has_cascades |= any(run.steps for run in runs)

    def write_counts(self) -> None:
        if changes := self._summary.take_counts():
            jobs, states, runs, sizes = zip(*changes, strict=True)
            given = [
                arrays.of_text(jobs),
                arrays.of_text(states),
                arrays.literal(runs),
                arrays.literal(sizes),
            ]
            self._db.send(_ADD_TO_COUNTS, given)
        if self._summary.causes:
            self._db.send(_ADD_TO_CAUSES, arrays.of_records(self._summary.take_causes()))
