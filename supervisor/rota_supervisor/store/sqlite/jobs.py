"""Jobs' specs and states in SQLite."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence

from rota_supervisor.store.job_records import JobRow, JobState
from rota_supervisor.store.later import NOTHING, Later


class SqliteJobs:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def declare(self, specs: dict[str, bytes]) -> dict[str, bytes]:
        return specs  # this node is the only one

    def rows(self) -> list[JobRow]:
        return [JobRow(*row) for row in self._db.execute("select name, spec, added, present from jobs")]

    def save(self, row: JobRow) -> None:
        self._db.execute(
            """insert into jobs(name, present, added, spec) values (?, ?, ?, ?) on conflict (name)
               do update set present = excluded.present, added = excluded.added, spec = excluded.spec""",
            (row.name, row.present, row.added, row.spec),
        )

    def delete(self, name: str) -> None:
        self._db.execute("delete from jobs where name = ?", (name,))
        self._db.execute("delete from job_states where name = ?", (name,))

    def load(self, names: Sequence[str], *, lock: bool = False) -> Later[object]:
        """Reading them one by one costs no more."""
        return NOTHING

    def state(self, name: str, *, lock: bool = False) -> JobState:
        row = self._db.execute("select state from job_states where name = ?", (name,)).fetchone()
        return JobState.decode(row and row[0])

    def save_state(self, name: str, state: JobState) -> None:
        self._db.execute(
            """insert into job_states(name, next_due, state) values (?, ?, ?) on conflict (name)
               do update set next_due = excluded.next_due, state = excluded.state""",
            (name, state.next_due, state.encode()),
        )

    def due(self, now: float, limit: int) -> Later[list[str]]:
        query = "select name from job_states where next_due <= ? order by next_due limit ?"
        return Later.of([name for (name,) in self._db.execute(query, (now, limit))])

    def next_due(self) -> Later[float | None]:
        query = "select min(next_due) from job_states where next_due is not null"
        return Later.of(self._db.execute(query).fetchone()[0])
