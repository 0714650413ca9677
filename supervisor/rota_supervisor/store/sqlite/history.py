"""Reading and pruning runs in SQLite."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence

from rota_protocol.journal.output import Output
from rota_protocol.messages.model import State
from rota_protocol.messages.stats import Span
from rota_supervisor.store.changes import Changes
from rota_supervisor.store.records import RUN_COLUMNS, AttemptRow, HistoryEntry, RunRow

WHOLE_RUN = f"select {RUN_COLUMNS}, payload, result from runs"
BRIEF_RUN = f"select {RUN_COLUMNS}, null, null from runs"

_ALL = "select id from runs where id < :before order by id desc limit :limit"
_OF_KEY = """
    select id from runs indexed by runs_by_key
    where key = :key and id < :before and (:state is null or state = :state) and (:job is null or job = :job)
    order by id desc limit :limit
"""
# The index has each state and job in the order of ids, so this merges the few that can reach the page.
_OF_STATE_OR_JOB = """
    with newest as (
        select job, state, (select max(id) from runs r indexed by runs_by_state
                            where r.state = c.state and r.job = c.job and id < :before) as top
        from counts c
        where runs > 0 and (:state is null or state = :state) and (:job is null or job = :job)
        order by top desc limit :limit
    )
    select runs.id from newest join runs on runs.id in (
        select id from runs r indexed by runs_by_state
        where r.state = newest.state and r.job = newest.job and id < :before order by id desc limit :limit
    )
    order by runs.id desc limit :limit
"""


def read_output(db: sqlite3.Connection, run_id: int) -> Output:
    return Output(*db.execute("select total, data from outputs where run = ?", (run_id,)).fetchone() or ())


class SqliteHistory:
    def __init__(self, db: sqlite3.Connection, changes: Changes) -> None:
        self._db, self._changes = db, changes

    def run(self, run_id: int, *, brief: bool = False, lock: bool = False) -> RunRow | None:
        row = self._db.execute(f"{BRIEF_RUN if brief else WHOLE_RUN} where id = ?", (run_id,)).fetchone()
        return RunRow(*row) if row else None

    def runs(
        self, state: State | None, job: str | None, key: str | None, before: int | None, limit: int
    ) -> list[int]:
        self.write_counts()
        query = _OF_KEY if key is not None else _OF_STATE_OR_JOB if state or job is not None else _ALL
        below = 2**63 - 1 if before is None else before
        given = {"state": state, "job": job, "key": key, "before": below, "limit": limit}
        return [run_id for (run_id,) in self._db.execute(query, given)]

    def spans(self, since: float, limit: int) -> list[Span]:
        query = """select id, job, state, key, worker, started, ended from runs indexed by runs_ended
                   where ended >= ? and (state = 'failed') = ? order by ended desc limit ?"""
        rows = [row for failed in (False, True) for row in self._db.execute(query, (since, failed, limit))]
        rows.sort(key=lambda row: row[-1], reverse=True)
        return [Span(*row) for row in rows[:limit]]

    def holder(self, key: str) -> int | None:
        row = self._db.execute("select id from runs where key = ? and holding = 1", (key,)).fetchone()
        return int(row[0]) if row else None

    def place(self, run: RunRow) -> int:
        query = """select count(*) from runs indexed by runs_blocked
                   where state = 'blocked' and hold = 0 and key = ? and line < ?"""
        return int(self._db.execute(query, (run.key, run.line)).fetchone()[0])

    def output(self, run_id: int) -> Output:
        return read_output(self._db, run_id)

    def attempts(self, run_id: int) -> list[AttemptRow]:
        query = "select number, started, ended, error from attempts where run = ? order by rowid"
        return [AttemptRow(*row) for row in self._db.execute(query, (run_id,))]

    def counts(self, job: str | None = None) -> dict[State, int]:
        self.write_counts()
        if job is None:
            rows = self._db.execute("select state, sum(runs) from counts group by state")
        else:
            rows = self._db.execute("select state, runs from counts where job = ?", (job,))
        return dict.fromkeys(State, 0) | {State(state): runs for state, runs in rows}

    def counts_by_job(self) -> dict[str, dict[State, int]]:
        self.write_counts()
        found: dict[str, dict[State, int]] = {}
        for job, state, runs in self._db.execute("select job, state, runs from counts where runs > 0"):
            found.setdefault(job, {})[State(state)] = runs
        return found

    def oldest_due(self) -> float | None:
        self.write_counts()
        due: float | None = self._db.execute(
            """select min(due) from runs where id in (
                   select (select min(id) from runs r indexed by runs_by_state
                           where r.state = c.state and r.job = c.job)
                   from counts c where c.state in ('ready', 'blocked') and c.runs > 0)"""
        ).fetchone()[0]
        return due

    def size(self) -> int:
        self.write_counts()
        return int(self._db.execute("select total(bytes) from counts").fetchone()[0])

    def oldest(self, failed: bool, limit: int) -> list[HistoryEntry]:
        query = """select id, job, state, ended, size from runs indexed by runs_ended
                   where ended is not null and (state = 'failed') = ? order by ended limit ?"""
        rows = self._db.execute(query, (failed, limit))
        return [
            HistoryEntry(run_id, job, State(state), ended, size) for run_id, job, state, ended, size in rows
        ]

    def delete(self, runs: Sequence[HistoryEntry]) -> None:
        ids = str([run.id for run in runs])
        self._db.execute("delete from runs where id in (select value from json_each(?))", (ids,))
        self._db.execute("delete from outputs where run in (select value from json_each(?))", (ids,))
        self._db.execute("delete from attempts where run in (select value from json_each(?))", (ids,))
        # The newest run may be among them, and its id must never come again.
        self._db.execute(
            "update meta set value = max(value, ?) where name = 'last_id'", (max(run.id for run in runs),)
        )
        for run in runs:
            self._changes.moved(run.job, run.state, None, size=run.size)

    def write_counts(self) -> None:
        if self._changes.counts:
            self._db.executemany(
                """insert into counts(job, state, runs, bytes) values (?, ?, ?, ?) on conflict (job, state)
                   do update set runs = runs + excluded.runs, bytes = bytes + excluded.bytes""",
                self._changes.take_counts(),
            )
