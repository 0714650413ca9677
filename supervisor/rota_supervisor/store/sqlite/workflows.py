"""Steps, messages and cascades in SQLite."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Sequence
from itertools import starmap

import msgspec
from msgspec.structs import astuple

from rota_supervisor.store import columns
from rota_supervisor.store.interface import Conflict
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import Claim
from rota_supervisor.store.sqlite.statements import json_list
from rota_supervisor.store.summary import Summary
from rota_supervisor.store.workflows import Cascade, ChildRow, StepKey, StepRow, WaitRow

# Only the page's own rows are read whole.
_STEPS = f"""
    select {columns.STEP} from steps where rowid in (
        select rowid from steps where run = ? and position > ? order by position limit ?)
    order by rowid
"""
_OLDEST_MESSAGE = """(
    select min((select min(id) from messages where run = steps.run and name = taken.value))
    from json_each(steps.messages) taken)"""
_WAITS = f"""
    select {columns.STEP},
           children > 0 and (exists (select 1 from cascades where run = steps.run) or exists (
               select 1 from runs indexed by runs_by_parent
               where parent = steps.run and {columns.IS_OPEN} = 1 and id between first_child and last_child)),
           {_OLDEST_MESSAGE}, (select sent from messages where id = {_OLDEST_MESSAGE})
    from steps
"""
_OPEN = f"{_WAITS} indexed by steps_open where ended is null and run in (select value from json_each(?))"
_OF_KEYS = f"""{_WAITS} where rowid in (
    select steps.rowid from json_each(?) given cross join steps
    on run = json_extract(given.value, '$[0]') and name = json_extract(given.value, '$[1]')
       and number = json_extract(given.value, '$[2]'))
"""
_SAVE = f"""
    insert into steps({columns.STEP}) values ({", ".join("?" * len(StepRow.__struct_fields__))})
    on conflict (run, name, number) do update set {columns.STEP_CHANGES} where ended is null
"""
_UNDER_CLAIM = """
    update runs set steps = ?, size = ?, losses = ? where id = ? and +state = 'running' and worker = ? and seq = ?
"""
_REOPEN = """
    update steps set ended = null, failed = null, steps_at_end = null
    where run = :run and failed is not null and steps_at_end = (select steps from runs where id = :run)
"""
_CHILDREN = f"""
    select {columns.CHILD} from runs indexed by runs_by_parent
    where parent = ? and {columns.IS_OPEN} = ? and id > ? and id <= ? and (not ? or state <> 'succeeded')
    order by id limit ?
"""


class SqliteWorkflows:
    def __init__(self, db: sqlite3.Connection, summary: Summary) -> None:
        self._db = db
        self._summary = summary

    def steps(self, run: int, after: int, limit: int, size: int) -> list[StepRow]:
        found = []
        for step in starmap(StepRow, self._db.execute(_STEPS, (run, after, limit))):
            found.append(step)
            if (size := size - len(step.result or b"")) <= 0:
                break
        return found

    def waits(self, runs: Collection[int] = (), keys: Collection[StepKey] = ()) -> list[WaitRow]:
        rows = self._db.execute(_OPEN, (json_list(runs),)).fetchall() if runs else []
        rows += self._db.execute(_OF_KEYS, (msgspec.json.encode(list(keys)).decode(),)) if keys else []
        return [WaitRow(StepRow(*row[:-3]), *row[-3:]) for row in rows]

    def save(self, steps: Sequence[StepRow], claims: Collection[Claim] = ()) -> None:
        given = [(one.steps, one.size, one.losses, one.id, one.worker, one.seq) for one in claims]
        if given and self._db.executemany(_UNDER_CLAIM, given).rowcount != len(given):
            raise Conflict("a step came under a stale claim")
        self._db.executemany(_SAVE, map(astuple, steps))

    def reopen(self, run: int) -> tuple[int, int]:
        reopened = self._db.execute(_REOPEN, {"run": run}).rowcount
        return reopened, self._db.execute("select count(failed) from steps where run = ?", (run,)).fetchone()[
            0
        ]

    def children(
        self, run: int, have_ended: bool, after: int, last: int, limit: int, only_failed: bool = False
    ) -> list[ChildRow]:
        return list(
            starmap(
                ChildRow, self._db.execute(_CHILDREN, (run, not have_ended, after, last, only_failed, limit))
            )
        )

    def unfinished(self, unique: str) -> list[int]:
        query = "select id from runs indexed by runs_named where unique_name = ? and ended is null"
        return [run_id for (run_id,) in self._db.execute(query, (unique,))]

    def unread(self, run: int) -> tuple[int, int]:
        query = "select count(*), coalesce(sum(length(value)), 0) from messages where run = ?"
        found: tuple[int, int] = self._db.execute(query, (run,)).fetchone()
        return found

    def send(self, runs: Sequence[int], name: str, value: bytes, now: float) -> None:
        query = "insert into messages(run, name, sent, value) values (?, ?, ?, ?)"
        self._db.executemany(query, [(run, name, now, value) for run in runs])

    def take_messages(self, ids: Collection[tuple[int, int]]) -> dict[tuple[int, int], tuple[str, bytes]]:
        which, given = (
            "from messages where id in (select value from json_each(?))",
            (json_list(one for _, one in ids),),
        )
        rows = self._db.execute(f"select run, id, name, value {which}", given).fetchall()
        self._db.execute(f"delete {which}", given)
        return {row[:2]: row[2:] for row in rows}

    def save_cascades(self, cascades: Sequence[Cascade], done: Collection[int] = ()) -> None:
        self._db.executemany("delete from cascades where run = ?", [(run,) for run in done])
        self._db.executemany("replace into cascades values (?, ?, ?)", cascades)
        self._summary.has_cascades |= bool(cascades)

    def cascades(self, limit: int) -> Later[list[Cascade]]:
        query = "select run, action, after from cascades order by run desc limit ?"
        return Later.of(list(starmap(Cascade, self._db.execute(query, (limit,)))))
