"""The gates of limits in SQLite."""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import starmap

from rota_supervisor.store import columns
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import GateRecord, GateRow, LetIn, RunRow
from rota_supervisor.store.sqlite.lines import Lines
from rota_supervisor.store.sqlite.statements import json_list
from rota_supervisor.store.summary import Summary

_HAS_LINE = "exists (select 1 from runs indexed by runs_at_gate where gate = given.value)"
# One subquery counts both kinds of holder, as it can return only one value.
_READ = f"""
    select given.value, gates.state, forget_at,
           (select sum(iif(state = 'ready', 1, 1 << 32)) from runs indexed by runs_holding_limit
            where limit_gate = given.value and {columns.HOLDS_LIMIT}),
           {_HAS_LINE}
    from json_each(?) given left join gates on gates.name = given.value
"""
_LINED = f"select given.value from json_each(?) given where {_HAS_LINE}"
_FORGET = "delete from gates where name in (select name from gates where forget_at <= ? order by forget_at limit 20000)"
# SQLite cannot limit a subquery by an outer value, so gates are asked together only if they have the same room.
_FIRST_IN_LINE = """
    select runs.id, gate, job, priority from json_each(?) given cross join runs
    on runs.id in (select id from runs indexed by runs_at_gate where gate = given.value order by line limit ?)
    order by line
"""
_LET_IN = """
    update or fail runs set state = 'ready', waits_for = null, gate = null, line = ? + given.key
    from json_each(?) given where runs.id = given.value
"""
_LINE = f"select {columns.RUN} from runs indexed by runs_at_gate where gate = ? order by line limit ?"


class SqliteLimits:
    def __init__(self, db: sqlite3.Connection, summary: Summary, lines: Lines) -> None:
        self._db = db
        self._summary = summary
        self._lines = lines

    def lock(self, wait: bool) -> Later[bool]:
        return Later.of(True)

    def take_wakeups(self, now: float, limit: int) -> Later[tuple[list[str], float | None]]:
        query = "select at, gate from wakeups where at <= ? order by at, gate limit ?"
        if due := self._db.execute(query, (now, limit)).fetchall():
            self._db.execute("delete from wakeups where (at, gate) <= (?, ?)", due[-1])
        return Later.of(
            ([gate for _, gate in due], self._db.execute("select min(at) from wakeups").fetchone()[0])
        )

    def read(self, gates: Collection[str], if_lined: Collection[str] = ()) -> Later[list[GateRow]]:
        rows = self._db.execute(_READ, (json_list([*gates, *self._lined(if_lined)]),))
        return Later.of(
            [
                (
                    name,
                    state,
                    forget_at,
                    held & 0xFFFFFFFF if held else 0,
                    held >> 32 if held else 0,
                    has_line,
                )
                for name, state, forget_at, held, has_line in rows
            ]
        )

    def _lined(self, gates: Collection[str]) -> list[str]:
        return [name for (name,) in self._db.execute(_LINED, (json_list(gates),))] if gates else []

    def write(self, records: Sequence[GateRecord], wakeups: Sequence[tuple[float, str]]) -> None:
        self._db.executemany("replace into gates values (?, ?, ?)", records)
        self._db.executemany("insert or ignore into wakeups values (?, ?)", wakeups)

    def forget(self, now: float) -> None:
        self._db.execute(_FORGET, (now,))

    def wake_all(self, at: float) -> None:
        self._db.execute(
            "insert or ignore into wakeups select ?, name from gates where forget_at is null", (at,)
        )

    def let_in(self, rooms: Mapping[str, int]) -> LetIn:
        by_room: dict[int, list[str]] = {}
        for gate, room in rooms.items():
            by_room.setdefault(room, []).append(gate)
        runs = [
            run
            for room, gates in by_room.items()
            for run in self._db.execute(_FIRST_IN_LINE, (json_list(gates), room))
        ]
        if runs:
            first_line = self._lines.places(len(runs))
            self._db.execute(_LET_IN, (first_line, json_list([run[0] for run in runs])))
            self._summary.let_in(Counter([run[2:] for run in runs]), first_line)
        counts = Counter([run[1] for run in runs])
        return LetIn(
            [run[1:3] for run in runs], set(self._lined([g for g, n in counts.items() if n == rooms[g]]))
        )

    def line(self, gate: str, limit: int) -> list[RunRow]:
        return list(starmap(RunRow, self._db.execute(_LINE, (gate, limit))))
