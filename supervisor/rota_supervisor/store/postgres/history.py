"""Reading and pruning runs in PostgreSQL."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import starmap

from rota_protocol.messages.model import State
from rota_protocol.messages.stats import Span
from rota_protocol.values.output import Output
from rota_supervisor.store import columns
from rota_supervisor.store.postgres import arrays
from rota_supervisor.store.postgres.session import Session
from rota_supervisor.store.run_records import AttemptRow, Gate, HistoryEntry, RunRow
from rota_supervisor.store.summary import Summary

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
_GATE = """
    select (select capacity from gates where name = %(name)s), (select next_start from gates where name = %(name)s),
           array (select run from gate_holders where gate = %(name)s order by place)
"""
_OLDEST_DUE = """
    select min(due) from (
        select job, state from counts where state in ('ready', 'blocked')
        group by job, state having sum(runs) > 0) kinds,
    lateral (select due from runs where state = kinds.state and job = kinds.job order by -id desc limit 1) first
"""
_DELETE = """
    with deleted as (
        delete from runs where id = any (array (
            select id from runs where id = any (%b::bigint[]) and coalesce(ended, 'infinity') <= %s
            for update skip locked))
        returning id, job, state, size),
    their_outputs as (delete from outputs where run = any (array (select id from deleted))),
    their_attempts as (delete from attempts where run = any (array (select id from deleted)))
    select job, state, count(*), sum(size)::bigint from deleted group by job, state
"""
_ADD_TO_COUNTS = """
    insert into counts select pg_backend_pid(), * from unnest(%s::text[], %s::text[], %s::bigint[], %s::bigint[])
    on conflict (job, state, writer)
    do update set runs = counts.runs + excluded.runs, bytes = counts.bytes + excluded.bytes
"""
# Gathers under writer 0 the rows of submits in SQL, and of server processes that have ended.
_FOLD_COUNTS = """
    with left_over as (
        delete from counts where ctid = any (array (
            select ctid from counts where writer <> 0 and writer not in (select pid from pg_stat_get_activity(null))
            limit 50000 for update skip locked))
        returning *)
    insert into counts select 0, job, state, sum(runs), sum(bytes) from left_over group by job, state
    on conflict (job, state, writer)
    do update set runs = counts.runs + excluded.runs, bytes = counts.bytes + excluded.bytes
"""


class PostgresHistory:
    def __init__(self, db: Session, summary: Summary) -> None:
        self._db = db
        self._summary = summary

    def runs(self, ids: Collection[int], *, whole: bool = False, lock: bool = False) -> dict[int, RunRow]:
        query = f"""select {columns.WHOLE_RUN if whole else columns.RUN} from runs where id = any (%s::bigint[])
                    {"order by id for no key update" if lock else ""}"""
        return {run.id: run for run in starmap(RunRow, self._db.rows(query, [arrays.literal(list(ids))]))}

    def ids(
        self, state: State | None, job: str | None, key: str | None, before: int | None, limit: int
    ) -> list[int]:
        self.write_counts()
        query = _OF_KEY if key is not None else _OF_STATE_OR_JOB if state or job is not None else _ALL
        below = 2**63 - 1 if before is None else before
        given = {"state": state and state.value, "job": job, "key": key, "before": below, "limit": limit}
        return self._db.column(query, given)

    def gate(self, name: str) -> Gate:
        capacity, next_start, holders = self._db.row(_GATE, {"name": name})
        return Gate(name, holders=holders) if capacity is None else Gate(name, capacity, next_start, holders)

    def place(self, run: RunRow) -> int:
        query = "select count(*) from runs where gate = %s and line < %s::bigint"
        return int(self._db.value(query, [run.gate, run.line]))

    def outputs(self, ids: Collection[int]) -> dict[int, Output]:
        query = "select run, total, data from outputs where run = any (%s::bigint[])"
        return {
            run: Output(total, data) for run, total, data in self._db.rows(query, [arrays.literal(list(ids))])
        }

    def attempts(self, run_id: int) -> list[AttemptRow]:
        query = f"select {columns.ATTEMPT} from attempts where run = %s::bigint order by position"
        return [AttemptRow(*row) for row in self._db.rows(query, [run_id])]

    def spans(self, since: float, limit: int) -> list[Span]:
        query = f"""select latest.* from unnest(array[false, true]) failed, lateral (
                       select {columns.SPAN} from runs
                       where ended >= %(since)s and (state = 'failed') = failed
                       order by ended desc limit %(limit)s::int) latest
                   order by ended desc limit %(limit)s::int"""
        return [Span(*row) for row in self._db.rows(query, {"since": since, "limit": limit})]

    def counts(self, job: str | None = None) -> dict[State, int]:
        self.write_counts()
        if job is None:
            rows = self._db.rows("select state, sum(runs)::bigint from counts group by state")
        else:
            rows = self._db.rows(
                "select state, sum(runs)::bigint from counts where job = %s group by state", [job]
            )
        return dict.fromkeys(State, 0) | {State(state): runs for state, runs in rows}

    def counts_by_job(self) -> dict[str, dict[State, int]]:
        self.write_counts()
        found: dict[str, dict[State, int]] = {}
        query = "select job, state, sum(runs)::bigint from counts group by job, state having sum(runs) > 0"
        for job, state, runs in self._db.rows(query):
            found.setdefault(job, {})[State(state)] = runs
        return found

    def oldest_due(self) -> float | None:
        self.write_counts()
        due: float | None = self._db.value(_OLDEST_DUE)
        return due

    def size(self) -> int:
        self.write_counts()
        return int(self._db.value("select coalesce(sum(bytes), 0)::bigint from counts"))

    def oldest(self, failed: bool, limit: int) -> list[HistoryEntry]:
        query = f"""select {columns.HISTORY_ENTRY} from runs
                    where ended is not null and (state = 'failed') = %s order by ended limit %s::int"""
        return [HistoryEntry(*row) for row in self._db.rows(query, [failed, limit])]

    def delete(self, runs: Sequence[HistoryEntry]) -> None:
        """Leaves those that another node is deleting, or has retried since."""
        given = [[run.id for run in runs], max(run.ended for run in runs)]
        for job, state, how_many, size in self._db.rows(_DELETE, given):
            self._summary.moved(job, State(state), None, how_many, size)

    def write_counts(self) -> None:
        if changes := self._summary.take_counts():
            self._db.execute(_ADD_TO_COUNTS, [list(column) for column in zip(*changes, strict=True)])

    def fold_counts(self) -> None:
        self._db.execute(_FOLD_COUNTS)
