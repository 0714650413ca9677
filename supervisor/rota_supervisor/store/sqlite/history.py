"""Reading and pruning runs in SQLite."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Sequence
from itertools import starmap

from msgspec.structs import astuple

from rota_protocol.messages.model import State
from rota_protocol.values.output import Output
from rota_supervisor.store import columns
from rota_supervisor.store.later import Later
from rota_supervisor.store.report_records import adding_to_cause
from rota_supervisor.store.run_records import MOST_HOLDERS_READ, AttemptRow, HistoryEntry, RunRow
from rota_supervisor.store.scans import Scan, Scanned
from rota_supervisor.store.sqlite import scans
from rota_supervisor.store.sqlite.statements import json_list
from rota_supervisor.store.summary import Summary, group_counts
from rota_supervisor.store.workflows import Spread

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
_OLDEST = [
    " union all ".join(columns.roots_in_history("runs indexed by runs_ended", failed))
    + " order by ended limit ?"
    for failed in (False, True)
]
_ADD_TO_CAUSE = adding_to_cause("cause", "min", "max")
_UNCOUNT_CAUSES = f"""
    insert into causes select cause, job, -count(*), 0, 0, 9e999 from runs not indexed
    where id in (select value from json_each(?)) and cause is not null group by cause {_ADD_TO_CAUSE}
"""
_PRUNE_CHILDREN = f"""
    replace into cascades select value, '{Spread.PRUNE}', 0 from json_each(?) given
    where exists (select 1 from runs indexed by runs_by_parent where parent = given.value)
"""


class SqliteHistory:
    def __init__(self, db: sqlite3.Connection, summary: Summary) -> None:
        self._db = db
        self._summary = summary

    def runs(
        self, ids: Collection[int], *, whole: bool = False, lock: bool = False
    ) -> Later[dict[int, RunRow]]:
        query = f"""select {columns.WHOLE_RUN if whole else columns.RUN} from runs
                    where id in (select value from json_each(?))"""
        return Later.of({run.id: run for run in starmap(RunRow, self._db.execute(query, (json_list(ids),)))})

    def ids(
        self, state: State | None, job: str | None, key: str | None, before: int | None, limit: int
    ) -> list[int]:
        self.write_counts()
        query = _OF_KEY if key is not None else _OF_STATE_OR_JOB if state or job is not None else _ALL
        below = 2**63 - 1 if before is None else before
        given = {"state": state, "job": job, "key": key, "before": below, "limit": limit}
        return [run_id for (run_id,) in self._db.execute(query, given)]

    def scan(self, scan: Scan) -> Scanned:
        self.write_counts()
        return scans.step(self._db, scan)

    def holders(self, gate: str) -> list[int]:
        query = f"""select run from gate_holders where gate = :gate union all
                    select id from runs indexed by runs_holding_limit where limit_gate = :gate and {columns.HOLDS_LIMIT}
                    limit {MOST_HOLDERS_READ}"""
        return [run_id for (run_id,) in self._db.execute(query, {"gate": gate})]

    def place(self, run: RunRow, most: int) -> int:
        query = """select count(*) from (
                       select 1 from runs indexed by runs_at_gate where gate = ? and line < ? limit ?)"""
        return int(self._db.execute(query, (run.gate, run.line, most)).fetchone()[0])

    def outputs(self, ids: Collection[int]) -> dict[int, Output]:
        query = "select run, total, data from outputs where run in (select value from json_each(?))"
        return {run: Output(total, data) for run, total, data in self._db.execute(query, (json_list(ids),))}

    def attempts(self, run_id: int) -> list[AttemptRow]:
        query = f"select {columns.ATTEMPT} from attempts where run = ? order by rowid"
        return [AttemptRow(*row) for row in self._db.execute(query, (run_id,))]

    def counts(self, job: str | None = None) -> dict[State, int]:
        self.write_counts()
        if job is None:
            rows = self._db.execute("select state, sum(runs) from counts group by state")
        else:
            rows = self._db.execute("select state, runs from counts where job = ?", (job,))
        return dict.fromkeys(State, 0) | {State(state): runs for state, runs in rows}

    def counts_by_job(self, jobs: Collection[str] | None = None) -> Later[dict[str, dict[State, int]]]:
        self.write_counts()
        query = "select job, state, runs from counts where runs > 0"
        if jobs is None:
            return Later.of(group_counts(self._db.execute(query)))
        rows = self._db.execute(f"{query} and job in (select value from json_each(?))", (json_list(jobs),))
        return Later.of(group_counts(rows))

    def oldest_due(self) -> float | None:
        self.write_counts()
        due: float | None = self._db.execute(
            """select min(due) from runs where id in (
                   select (select min(id) from runs r indexed by runs_by_state
                           where r.state = c.state and r.job = c.job)
                   from counts c where c.state in ('ready', 'blocked') and c.runs > 0)"""
        ).fetchone()[0]
        return due

    def size(self) -> Later[int]:
        self.write_counts()
        return Later.of(int(self._db.execute("select total(bytes) from counts").fetchone()[0]))

    def oldest(self, failed: bool, limit: int) -> Later[list[HistoryEntry]]:
        return Later.of([HistoryEntry(*row) for row in self._db.execute(_OLDEST[failed], (limit,))])

    def delete(self, runs: Sequence[HistoryEntry]) -> None:
        ids = json_list(run.id for run in runs)
        if failed := [run.id for run in runs if run.state is State.FAILED]:
            self._db.execute(_UNCOUNT_CAUSES, (json_list(failed),))
        self._db.execute("delete from runs where id in (select value from json_each(?))", (ids,))
        for table in columns.TABLES_BY_RUN:
            self._db.execute(f"delete from {table} where run in (select value from json_each(?))", (ids,))
        if workflows := [run.id for run in runs if run.steps]:
            self._summary.has_cascades |= (
                self._db.execute(_PRUNE_CHILDREN, (json_list(workflows),)).rowcount > 0
            )
        # The newest run may be among them, and its id must never come again.
        self._db.execute(
            "update meta set value = max(value, ?) where name = 'last_id'", (max(run.id for run in runs),)
        )
        for run in runs:
            self._summary.moved(run.job, run.state, None, size=run.size)

    def write_counts(self) -> None:
        if self._summary.counts:
            self._db.executemany(
                """insert into counts(job, state, runs, bytes) values (?, ?, ?, ?) on conflict (job, state)
                   do update set runs = runs + excluded.runs, bytes = bytes + excluded.bytes""",
                self._summary.take_counts(),
            )
        if self._summary.causes:
            changes = map(astuple, self._summary.take_causes())
            self._db.executemany(f"insert into causes values (?, ?, ?, ?, ?, ?) {_ADD_TO_CAUSE}", changes)
