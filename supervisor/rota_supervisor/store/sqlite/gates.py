"""Keys' gates in SQLite. With no other node to wait for, a gate is opened as soon as it is free.

So a free gate has no line, and a run that finds it free goes in without ever being blocked there.
"""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Collection, Sequence

from rota_supervisor.store.run_records import WaitReason
from rota_supervisor.store.sqlite.lines import Lines
from rota_supervisor.store.sqlite.statements import json_list
from rota_supervisor.store.summary import Summary

_FREE = """
    select given.value as name from json_each(?) given
    where not exists (select 1 from gate_holders where gate = given.value)
"""
_FIRST_IN_LINE = f"""
    select name, runs.id, job, priority, limit_gate from ({_FREE}) free cross join runs
    on runs.id = (select id from runs indexed by runs_at_gate where gate = free.name order by line limit 1)
"""
_HOLD = "insert or fail into gate_holders(gate, run) values (?, ?)"
_RELEASE = "delete from gate_holders where gate = ? and run = ?"
_LET_IN = f"""
    update or fail runs set state = iif(limit_gate is null, 'ready', 'blocked'), gate = limit_gate,
                            waits_for = iif(limit_gate is null, null, '{WaitReason.LIMIT}'), line = ? + given.key
    from json_each(?) given where runs.id = given.value
"""


class SqliteGates:
    def __init__(self, db: sqlite3.Connection, summary: Summary, lines: Lines) -> None:
        self._db = db
        self._summary = summary
        self._lines = lines

    def arrive(self, ids: Sequence[int], gates: Sequence[str | None]) -> list[str | None]:
        """Each run comes to its gate, if it has one. Returns the gate at which each must wait, if it must."""
        free = {name for (name,) in self._db.execute(_FREE, (json_list(set(filter(None, gates))),))}
        waits_at = list(gates)
        holders = []
        for index, name in enumerate(gates) if free else ():
            if name in free:
                free.remove(name)
                waits_at[index] = None
                holders.append((name, ids[index]))
        self._db.executemany(_HOLD, holders)
        return waits_at

    def release(self, releases: Sequence[tuple[str, int]]) -> None:
        self._db.executemany(_RELEASE, releases)

    def open(self, names: Collection[str]) -> None:
        """No name may be given twice."""
        if firsts := self._db.execute(_FIRST_IN_LINE, (json_list(names),)).fetchall():
            first_line = self._lines.places(len(firsts))
            self._db.executemany(_HOLD, [first[:2] for first in firsts])
            self._db.execute(_LET_IN, (first_line, json_list([first[1] for first in firsts])))
            self._summary.let_in(Counter([first[2:4] for first in firsts if not first[4]]), first_line)
            self._summary.touched.update((first[4], None) for first in firsts if first[4])
