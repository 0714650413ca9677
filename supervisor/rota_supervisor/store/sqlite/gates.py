"""Gates in SQLite. With no other node to wait for, a gate is opened as soon as it has room.

So a gate that has room has no line, and a run that finds room goes in without ever being blocked.
"""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Collection, Sequence

from rota_supervisor.store.run_records import Gate
from rota_supervisor.store.sqlite.lines import Lines
from rota_supervisor.store.sqlite.statements import json_list
from rota_supervisor.store.summary import Summary

_ROOM = """
    select given.value as name, coalesce(capacity, 1) as capacity,
           case when capacity is null then not exists (select 1 from gate_holders where gate = given.value)
                when next_start is null then capacity - (select count(*) from gate_holders where gate = given.value)
                else 0 end as room
    from json_each(?) given left join gates on gates.name = given.value
"""
_WITH_ROOM = f"select * from ({_ROOM}) where room > 0"
# SQLite cannot limit a subquery by an outer value, so a gate with room for more than one needs `_NEXT_IN_LINE` too.
_FIRST_IN_LINE = f"""
    select name, capacity, room, runs.id, job, priority from ({_ROOM}) opening cross join runs
    on runs.id = (select id from runs indexed by runs_at_gate where gate = opening.name order by line limit 1)
    where room > 0
"""
_NEXT_IN_LINE = """
    select id, job, priority from runs indexed by runs_at_gate where gate = ? order by line limit ? offset 1
"""
_HOLD = "insert or fail into gate_holders(gate, place, run) values (?, ?, ?)"
_RELEASE_SOLE = "delete from gate_holders where gate = ? and place = 0 and run = ?"
_RELEASE_SHARED = "delete from gate_holders where gate = ? and place = ?"
_LET_IN = """
    update or fail runs set state = 'ready', waits_for = null, gate = null, line = ? + given.key
    from json_each(?) given where runs.id = given.value
"""
_FORGET_DEFAULT = "delete from gates where name = ? and capacity = 1 and next_start is null"


class SqliteGates:
    def __init__(self, db: sqlite3.Connection, summary: Summary, lines: Lines) -> None:
        self._db = db
        self._summary = summary
        self._lines = lines

    def arrive(self, ids: Sequence[int], gates: Sequence[str | None]) -> list[str | None]:
        """Each run comes to its gate, if it has one. Returns the gate at which each must wait, if it must."""
        rows = self._db.execute(_WITH_ROOM, (json_list({name for name in gates if name is not None}),))
        free = {name: [room, capacity] for name, capacity, room in rows}
        waits_at = list(gates)
        holders = []
        for index, name in enumerate(gates) if free else ():
            if (gate := free.get(name)) and gate[0]:
                gate[0] -= 1
                waits_at[index] = None
                holders.append((name, 0 if gate[1] == 1 else ids[index], ids[index]))
        self._db.executemany(_HOLD, holders)
        return waits_at

    def release(self, releases: Sequence[tuple[str, int]]) -> None:
        if self._db.executemany(_RELEASE_SOLE, releases).rowcount < len(releases):
            self._db.executemany(_RELEASE_SHARED, releases)

    def save(self, gates: Sequence[Gate]) -> None:
        for gate in gates:
            self._db.execute(
                "replace into gates values (?, ?, ?)", (gate.name, gate.capacity, gate.next_start)
            )
            self._db.execute(_FORGET_DEFAULT, (gate.name,))
            if gate.next_start is not None:
                self._summary.scheduled(gate.next_start)

    def open_due(self, now: float) -> None:
        query = "select name, capacity from gates where next_start <= ? order by next_start"
        if due := [Gate(name, capacity) for name, capacity in self._db.execute(query, (now,))]:
            self.save(due)
            self.open([gate.name for gate in due])

    def open(self, names: Collection[str]) -> None:
        """No name may be given twice."""
        holders = []
        kinds = []
        for name, capacity, room, run_id, job, priority in self._db.execute(
            _FIRST_IN_LINE, (json_list(names),)
        ):
            holders.append((name, 0 if capacity == 1 else run_id, run_id))
            kinds.append((job, priority))
            if room > 1:
                for other, *kind in self._db.execute(_NEXT_IN_LINE, (name, room - 1)):
                    holders.append((name, other, other))
                    kinds.append((kind[0], kind[1]))
        if holders:
            first_line = self._lines.places(len(holders))
            self._db.executemany(_HOLD, holders)
            self._db.execute(_LET_IN, (first_line, json_list([run_id for _, _, run_id in holders])))
            self._summary.let_in(Counter(kinds), first_line)
