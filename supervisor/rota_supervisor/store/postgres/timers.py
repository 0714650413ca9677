"""Putting due timers in line in PostgreSQL."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from rota_protocol.messages.model import State
from rota_supervisor.store import columns
from rota_supervisor.store.later import NOTHING, Later
from rota_supervisor.store.postgres import arrays, limits
from rota_supervisor.store.postgres.gates import PostgresGates
from rota_supervisor.store.postgres.pipeline import Pipeline, Rows
from rota_supervisor.store.postgres.session import Lock
from rota_supervisor.store.run_records import KEY_GATE_PREFIX, WaitReason
from rota_supervisor.store.summary import Summary

# When to look again at the timers that another node is admitting.
_RECHECK_S = 0.02

_NEXT_DUE = """
    select first.* from (select) one left join (
        select due, job, priority from runs where state = 'scheduled' order by due, id limit 1) first on true
"""
# One node at a time, or a key's runs could get in line out of their order.
_ADMIT = f"""
    with due as (
        select id, row_number() over () as place from (
            select id from runs where state = 'scheduled' and due <= %(ahead)s and (due <= %(now)s or key is null)
              and (select pg_try_advisory_xact_lock(%(lock)s::int, 0) from (
                       select from runs where state = 'scheduled' and due <= %(ahead)s order by due, id limit 1) first)
            order by due, id limit %(limit)s::int for no key update) locked)
    update runs set state = case when key is null and limit_gate is null then 'ready' else 'blocked' end,
                    waits_for = case when key is not null then '{WaitReason.GATE}'
                                     when limit_gate is not null then '{WaitReason.LIMIT}' end,
                    gate = coalesce({columns.KEY_GATE}, limit_gate), line = (select nextval('lines')) + place
    from due where runs.id between due.id and due.id
    returning runs.id, job, priority, line, gate, {columns.HOLDS_KEY}
"""
# `_ADMIT` may have waited for a row's lock, and so have seen a holder that has let go since. This looks again.
_ADMIT_HOLDERS = f"""
    update runs set {limits.PAST_ITS_KEY}
    where id = any (%s::bigint[]) and {columns.HOLDS_KEY} returning job, priority, line, gate
"""


class _Timer(NamedTuple):
    due: float
    job: str
    priority: int


class PostgresTimers:
    def __init__(self, db: Pipeline, summary: Summary, gates: PostgresGates) -> None:
        self._db = db
        self._summary = summary
        self._gates = gates
        # The earliest that this node has heard of, whose job is likely to have a ready run after the next `admit`.
        self._first: _Timer | None = None
        # Until this is fetched, the gates that the admitted timers have come to are not known.
        self.admission: Later[Any] = NOTHING

    def note_new(self, due: float, job: str, priority: int) -> None:
        self._summary.scheduled(due)
        if self._first is None or due < self._first.due:
            self._first = _Timer(due, job, priority)

    def admit(self, now: float, limit: int, lead_s: float) -> Later[float | None]:
        self.admission.get()
        if self._first and self._first.due <= now + lead_s:
            self._summary.expect(self._first.job, self._first.priority)
        given = {
            "ahead": now + lead_s,
            "now": now,
            "limit": limit,
            "lock": self._db.session.lock_class(Lock.ADMISSION),
        }
        admitted = self._db.send(_ADMIT, given, self._note_admitted)
        self.admission = self._db.send(_NEXT_DUE).then(
            lambda rows: self._follow_up(now, admitted.get(), rows[0])
        )
        return self.admission

    def _note_admitted(self, rows: Rows) -> None:
        moved = Counter[tuple[str, State]]()
        for _, job, priority, line, gate, _ in rows:
            moved[job, State.BLOCKED if gate else State.READY] += 1
            if gate is None:
                self._summary.ready(job, priority, line)
            elif gate.startswith(KEY_GATE_PREFIX):
                self._summary.expect(job, priority)
            else:
                self._summary.touched[gate] = None
        for (job, state), runs in moved.items():
            self._summary.moved(job, State.SCHEDULED, state, runs)

    def _follow_up(self, now: float, admitted: Rows, upcoming: tuple[Any, ...]) -> float | None:
        if holders := [run_id for run_id, *_, holds_key in admitted if holds_key]:
            self._summary.changes += 1
            for job, priority, line, gate in self._db.rows(_ADMIT_HOLDERS, [arrays.literal(holders)]):
                if gate:
                    self._summary.touched[gate] = None
                else:
                    self._summary.moved(job, State.BLOCKED, State.READY)
                    self._summary.ready(job, priority, line)
        self._gates.touch(gate for *_, gate, _ in admitted if gate and gate.startswith(KEY_GATE_PREFIX))
        due: float | None
        due, job, priority = upcoming
        self._first = None if due is None else _Timer(due, job, priority)
        if due is not None and due <= now and not admitted:
            due = now + _RECHECK_S
        return due
