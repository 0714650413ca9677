"""Reading and pruning runs in PostgreSQL."""

from __future__ import annotations

from collections.abc import Sequence

from rota_protocol.journal.output import Output
from rota_protocol.messages.model import State
from rota_protocol.messages.stats import Span
from rota_supervisor.store.changes import Changes
from rota_supervisor.store.postgres.session import Session
from rota_supervisor.store.records import RUN_COLUMNS, AttemptRow, HistoryEntry, RunRow

WHOLE_RUN = f"select {RUN_COLUMNS}, payload, result from runs"
BRIEF_RUN = f"select {RUN_COLUMNS}, null, null from runs"
CLAIM = """id, job, key, due, attempts + (state = 'ready')::int, failures, losses, occurrence, priority, line,
           size + octet_length(payload)"""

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
_OLDEST_DUE = """
    select min(due) from (
        select job, state from counts where state in ('ready', 'blocked')
        group by job, state having sum(runs) > 0) kinds,
    lateral (select due from runs where state = kinds.state and job = kinds.job order by -id desc limit 1) first
"""
_DELETE = """
    with doomed as (
        delete from runs where id = any (array (
            select id from runs where id = any (%b::bigint[]) and coalesce(ended, 'infinity') <= %s
            for update skip locked))
        returning id, job, state, size),
    their_outputs as (delete from outputs where run = any (array (select id from doomed))),
    their_attempts as (delete from attempts where run = any (array (select id from doomed)))
    select job, state, count(*), sum(size)::bigint from doomed group by job, state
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


def read_output(db: Session, run_id: int) -> Output:
    return Output(*db.row("select total, data from outputs where run = %s::bigint", [run_id]) or ())


class PostgresHistory:
    def __init__(self, db: Session, changes: Changes) -> None:
        self._db, self._changes = db, changes

    def run(self, run_id: int, *, brief: bool = False, lock: bool = False) -> RunRow | None:
        query = (
            f"{BRIEF_RUN if brief else WHOLE_RUN} where id = %s::bigint {'for no key update' if lock else ''}"
        )
        row = self._db.row(query, [run_id])
        return RunRow(*row) if row else None

    def runs(
        self, state: State | None, job: str | None, key: str | None, before: int | None, limit: int
    ) -> list[int]:
        self.write_counts()
        query = _OF_KEY if key is not None else _OF_STATE_OR_JOB if state or job is not None else _ALL
        below = 2**63 - 1 if before is None else before
        given = {"state": state and state.value, "job": job, "key": key, "before": below, "limit": limit}
        return self._db.column(query, given)

    def holder(self, key: str) -> int | None:
        holder: int | None = self._db.value("select id from runs where key = %s and holding", [key])
        return holder

    def place(self, run: RunRow) -> int:
        query = "select count(*) from runs where state = 'blocked' and hold = 0 and key = %s and line < %s::bigint"
        return int(self._db.value(query, [run.key, run.line]))

    def output(self, run_id: int) -> Output:
        return read_output(self._db, run_id)

    def attempts(self, run_id: int) -> list[AttemptRow]:
        query = "select number, started, ended, error from attempts where run = %s::bigint order by position"
        return [AttemptRow(*row) for row in self._db.rows(query, [run_id])]

    def spans(self, since: float, limit: int) -> list[Span]:
        query = """select latest.* from unnest(array[false, true]) failed, lateral (
                       select id, job, state, key, worker, started, ended from runs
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
        query = """select id, job, state, ended, size from runs
                   where ended is not null and (state = 'failed') = %s order by ended limit %s::int"""
        rows = self._db.rows(query, [failed, limit])
        return [
            HistoryEntry(run_id, job, State(state), ended, size) for run_id, job, state, ended, size in rows
        ]

    def delete(self, runs: Sequence[HistoryEntry]) -> None:
        """Leaves those that another node is deleting, or has retried since."""
        given = [[run.id for run in runs], max(run.ended for run in runs)]
        for job, state, how_many, size in self._db.rows(_DELETE, given):
            self._changes.moved(job, State(state), None, how_many, size)

    def write_counts(self) -> None:
        if changes := self._changes.take_counts():
            self._db.execute(_ADD_TO_COUNTS, [list(column) for column in zip(*changes, strict=True)])

    def fold_counts(self) -> None:
        self._db.execute(_FOLD_COUNTS)
