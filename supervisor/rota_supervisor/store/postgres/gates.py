"""Gates in PostgreSQL, where several nodes may be releasing one and queueing for it at once.

A run that comes to a gate is stored as blocked, and a holder that ends only lets go. Each notes the gate here. Once a
turn, those gates are locked in one order and each that has room lets in the first of its line. Whichever node locks a
gate second sees what the first has done, so no run waits at a gate with room. As a turn locks only once, no two turns
can deadlock over gates.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from rota_supervisor.store.later import NOTHING, Later
from rota_supervisor.store.postgres import arrays, counts
from rota_supervisor.store.postgres.pipeline import Pipeline, Rows
from rota_supervisor.store.postgres.session import Lock
from rota_supervisor.store.run_records import Gate
from rota_supervisor.store.summary import Summary

_COUNT = counts.add_to_counts("""(
    select job, state, sum(change), 0 from let_in, (values ('blocked', -1), ('ready', 1)) as moves(state, change)
    group by job, state) moved""")
_OPEN = f"""
    with opening as (
        select given.name, turn, coalesce(capacity, 1) as capacity
        from unnest(%b::text[]) with ordinality as given(name, turn)
        left join lateral (select * from gates where gates.name = given.name offset 0) settings on true
        where next_start is null),
    entering as (
        select first.id, name, capacity, row_number() over () as place from opening, lateral (
            select id from runs where gate = opening.name order by line
            limit greatest(0, capacity - (select count(*) from gate_holders where gate = opening.name))
            for no key update) first),
    held as (
        insert into gate_holders(gate, place, run)
        select name, case when capacity = 1 then 0 else id end, id from entering),
    let_in as (
        update runs set state = 'ready', waits_for = null, gate = null, line = (select nextval('lines')) + place
        from entering where runs.id between entering.id and entering.id
        returning job, priority, line),
    counted as ({_COUNT})
    select job, priority, min(line) from let_in group by job, priority
"""
_RELEASE = """
    delete from gate_holders where ctid = any (array (
        select held.ctid from unnest(%b::text[], %s::bigint[]) as given(gate, run), lateral (
            select ctid from gate_holders
            where gate = given.gate and place in (0, given.run) and run = given.run offset 0) held))
"""
_SAVE = """
    with given as (select * from unnest(%s::text[], %s::int[], %s::float8[]) as given(name, capacity, next_start)),
    as_default as (
        delete from gates where name = any (array (select name from given where capacity = 1 and next_start is null)))
    insert into gates select * from given where capacity <> 1 or next_start is not null
    on conflict (name) do update set capacity = excluded.capacity, next_start = excluded.next_start
"""
_DUE = "select name, capacity from gates where next_start <= %s order by next_start for no key update"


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

    def save(self, gates: Sequence[Gate]) -> None:
        capacities = [gate.capacity for gate in gates]
        starts = [gate.next_start for gate in gates]
        self._db.send(
            _SAVE, [[gate.name for gate in gates], arrays.literal(capacities), arrays.literal(starts)]
        )
        for next_start in filter(None, starts):
            self._summary.scheduled(next_start)

    def touch_due(self, now: float) -> None:
        if due := [Gate(name, capacity) for name, capacity in self._db.rows(_DUE, [now])]:
            self.save(due)
            self.touch(gate.name for gate in due)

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
        for job, priority, line in rows:
            self._summary.ready(job, priority, line)
