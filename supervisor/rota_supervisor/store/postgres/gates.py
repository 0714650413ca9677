"""Keys' gates in PostgreSQL, where several nodes may be releasing one and queueing for it at once.

A run that comes to a gate is stored as blocked, and a holder that ends only lets go. Each notes the gate here. Once a
turn, those gates are locked in one order and each that is free lets in the first of its line. Whichever node locks a
gate second sees what the first has done, so no run waits at a free gate. As a turn locks only once, no two turns
can deadlock over gates.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rota_supervisor.store.later import NOTHING, Later
from rota_supervisor.store.postgres import arrays, counts, limits
from rota_supervisor.store.postgres.pipeline import Pipeline, Rows
from rota_supervisor.store.postgres.session import Lock
from rota_supervisor.store.summary import Summary

_OPEN = f"""
    with entering as (
        select first.id, name, row_number() over () as place from unnest(%b::text[]) as given(name), lateral (
            select id from runs where gate = given.name order by line
            limit 1 - (select count(*) from gate_holders where gate = given.name) for no key update) first),
    held as (insert into gate_holders(gate, run) select name, id from entering),
    moved as (
        update runs set {limits.PAST_ITS_KEY}, line = (select nextval('lines')) + place
        from entering where runs.id between entering.id and entering.id
        returning job, priority, line, gate),
    let_in as (select * from moved where gate is null),
    counted as ({counts.LET_IN}),
    woken as ({limits.wake("moved")})
    select job, priority, min(line), gate is not null from moved group by job, priority, gate is not null
"""
_RELEASE = """
    delete from gate_holders where ctid = any (array (
        select held.ctid from unnest(%b::text[], %s::bigint[]) as given(gate, run), lateral (
            select ctid from gate_holders where gate = given.gate and run = given.run offset 0) held))
"""


class PostgresGates:
    def __init__(self, db: Pipeline, summary: Summary) -> None:
        self._db = db
        self._summary = summary
        self._touched: dict[str, None] = {}

    def touch(self, names: Iterable[str]) -> None:
        self._touched.update(dict.fromkeys(names))

    def forget(self) -> None:
        self._touched.clear()

    def release(self, releases: Sequence[tuple[str, int]]) -> None:
        for part in arrays.parts(len(releases)):
            names, ids = zip(*releases[part], strict=True)
            self._db.send(_RELEASE, [arrays.of_text(names), arrays.literal(ids)])

    def open_touched(self) -> Later[object]:
        names = list(self._touched)
        self.forget()
        opened: Later[Any] = NOTHING
        if names:
            self._db.lock(Lock.GATE, names)
        for part in arrays.parts(len(names)):
            opened = self._db.send(_OPEN, [arrays.of_text(names[part])], self._note_let_in)
        return opened

    def _note_let_in(self, rows: Rows) -> None:
        for job, priority, line, is_at_limit in rows:
            if is_at_limit:
                self._summary.has_wakeups = True
            else:
                self._summary.ready(job, priority, line)
