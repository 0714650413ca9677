"""Changing runs in PostgreSQL, with other nodes at work on the same rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from rota_protocol.messages.model import State
from rota_supervisor.store import columns
from rota_supervisor.store.changes import ChangeSet
from rota_supervisor.store.postgres import arrays, updates
from rota_supervisor.store.postgres.claims import take_runs
from rota_supervisor.store.postgres.gates import PostgresGates
from rota_supervisor.store.postgres.inserts import insert_runs
from rota_supervisor.store.postgres.session import Lock, Session
from rota_supervisor.store.run_records import (
    Claim,
    NewRuns,
    Rank,
    RunRow,
    Selection,
    Taken,
    WaitReason,
    Wanted,
    claim_ranges,
    key_gate,
)
from rota_supervisor.store.summary import Summary

SCHEDULED = State.SCHEDULED
BLOCKED = State.BLOCKED
READY = State.READY

# When to look again at the timers that another node is admitting.
_RECHECK_S = 0.02

_SELECT = f"""
    select {columns.RUN} from unnest(%(states)s::text[]) as wanted(name), lateral (
        select * from runs
        where state = wanted.name and job = %(job)s and -id < -%(after)s::bigint
          and (%(waits_for)s::text is null or waits_for = %(waits_for)s::text)
          and (%(occurrence)s::bigint is null or occurrence = %(occurrence)s::bigint)
        order by -id desc limit %(limit)s::int for no key update) runs
    order by id limit %(limit)s::int
"""
# Every node asks this of a job that none has, so one that comes second passes over what the first has locked.
_SELECT_WITH_KEY = f"""
    select {columns.RUN} from runs
    where state = 'ready' and key is not null and job = %(job)s and id > %(after)s::bigint
    order by id limit %(limit)s::int for no key update skip locked
"""
_LOCK_NAMES = "select name from unnest(%s::text[]) name where try_lock_name(name)"
_NAMED = f"""
    select {columns.RUN} from runs where unique_name = any (%s::text[]) and ended is null
      and (attempts = 0 or (attempts = 1 and state = 'running'))
    for no key update
"""
_NEXT_DUE = """
    select (select due from runs where state = 'scheduled' order by due, id limit 1),
           (select next_start from gates where next_start is not null order by next_start limit 1)
"""
_ADMIT = f"""
    with due as (
        select id, row_number() over () as place from (
            select id from runs where state = 'scheduled' and due <= %s and (due <= %s or key is null)
            order by due, id limit %s::int for no key update) locked)
    update runs set state = case when key is null then 'ready' else 'blocked' end,
                    waits_for = case when key is not null then '{WaitReason.GATE}' end, gate = {columns.KEY_GATE},
                    line = (select nextval('lines')) + place
    from due where runs.id between due.id and due.id
    returning runs.id, job, priority, line, gate, {columns.HOLDS_KEY}
"""
# `_ADMIT` may have waited for a row's lock, and so have seen a holder that has let go since. This looks again.
_ADMIT_HOLDERS = f"""
    update runs set state = 'ready', waits_for = null, gate = null
    where id = any (%s::bigint[]) and {columns.HOLDS_KEY} returning id
"""
_HEADS = """
    with recursive heads as (
        (select job, priority, line from runs where state = 'ready' order by job, -priority, line limit 1)
        union all
        select next.* from heads, lateral (
            select job, priority, line from runs where state = 'ready' and job > heads.job
            order by job, -priority, line limit 1) next)
    select job, -priority, line from heads
"""
_ASSIGN = """
    update runs set state = 'running', attempts = attempts + 1, started = %s, node = %s,
                    worker = given.worker, seq = id + shift
    from unnest(%s::text[], %s::bigint[], %s::bigint[], %s::bigint[]) as given(worker, shift, first, last)
    where id between first and last
"""
_CLAIMS = f"select started, {columns.CLAIM} from runs where state = 'running' and node = %s order by seq"


class PostgresQueue:
    def __init__(self, db: Session, summary: Summary, node: str) -> None:
        self._db = db
        self._summary = summary
        self._node = node
        self.gates = PostgresGates(db, summary)

    def add(self, batch: Sequence[NewRuns], now: float) -> list[Sequence[int]]:
        stored = insert_runs(self._db, batch, now)
        for runs, rows in zip(batch, stored, strict=True):
            gates = [key_gate(key) for key in runs.keys if key] if runs.state is READY else []
            self.gates.touch(gates)
            self._summary.moved(runs.job, None, BLOCKED, len(gates))
            self._summary.moved(runs.job, None, runs.state, len(rows) - len(gates))
            if runs.state is SCHEDULED:
                self._summary.scheduled(runs.due)
            elif runs.state is READY and len(gates) < len(rows):
                self._summary.ready(runs.job, runs.priority, rows[0][1])
        return [[run_id for run_id, _ in rows] for rows in stored]

    def apply(self, changes: ChangeSet) -> None:
        for update in changes.updates:
            updates.update_runs(self._db, update)
            self._summary.updated(update)
        updates.add_attempts(self._db, changes.new_attempts)
        if changes.outputs:
            updates.save_outputs(self._db, changes.outputs)
        self.gates.release(changes.releases)
        if changes.gates:
            self.gates.save(changes.gates)
        self.gates.touch(changes.touched_gates())

    def select(self, selection: Selection, after: int, limit: int) -> list[RunRow]:
        given: dict[str, object] = {
            "job": selection.job,
            "states": [state.value for state in selection.states],
        }
        given |= {
            "waits_for": selection.waits_for and selection.waits_for.value,
            "occurrence": selection.occurrence,
        }
        query = _SELECT_WITH_KEY if selection.has_key else _SELECT
        return [RunRow(*row) for row in self._db.rows(query, given | {"after": after, "limit": limit})]

    def named(self, names: Collection[str]) -> dict[str, list[RunRow]]:
        found: dict[str, list[RunRow]] = {name: [] for name in self._db.column(_LOCK_NAMES, [list(names)])}
        for row in self._db.rows(_NAMED, [list(found)]) if found else ():
            run = RunRow(*row)
            found[run.unique_name or ""].append(run)
        return found

    def next_due(self) -> float | None:
        return _earliest(self._db.row(_NEXT_DUE))

    def admit(self, now: float, limit: int, lead_s: float = 0.0) -> float | None:
        timer, next_start = self._db.row(_NEXT_DUE)
        has_due_gates = next_start is not None and next_start <= now
        if not has_due_gates and (timer is None or timer > now + lead_s):
            return _earliest([timer, next_start])
        # One node at a time, or a key's runs could get in line out of their order.
        if not all(self._db.try_lock(Lock.ADMISSION)):
            return now + _RECHECK_S
        if has_due_gates:
            self.gates.touch_due(now)
        self._admit_timers(now, limit, lead_s)
        return self.next_due()

    def _admit_timers(self, now: float, limit: int, lead_s: float) -> None:
        rows = self._db.rows(_ADMIT, [now + lead_s, now, limit])
        holders = [run_id for run_id, *_, holds_key in rows if holds_key]
        let_in = set(self._db.column(_ADMIT_HOLDERS, [arrays.literal(holders)]) if holders else ())
        moved = Counter[tuple[str, State]]()
        gates = []
        for run_id, job, priority, line, gate, _ in rows:
            if gate is None or run_id in let_in:
                moved[job, READY] += 1
                self._summary.ready(job, priority, line)
            else:
                moved[job, BLOCKED] += 1
                gates.append(gate)
        self.gates.touch(gates)
        for (job, state), runs in moved.items():
            self._summary.moved(job, SCHEDULED, state, runs)

    def open_gates(self) -> None:
        self.gates.open_touched()

    def heads(self) -> dict[str, Rank]:
        return {job: (rank, line) for job, rank, line in self._db.rows(_HEADS)}

    def take(self, wanted: Sequence[Wanted]) -> list[Taken]:
        return take_runs(self._db, wanted)

    def assign(self, claims: Sequence[Claim], now: float) -> None:
        ranges = map(arrays.literal, zip(*claim_ranges(claims), strict=True))
        self._db.execute(_ASSIGN, [now, self._node, *ranges])
        self._summary.assigned(claims)

    def claims(self) -> list[Claim]:
        return [claim for claim, _ in self.claims_of(self._node)]

    def claims_of(self, node: str) -> list[tuple[Claim, float]]:
        """Each with the time at which it was made."""
        return [(Claim(*row), started) for started, *row in self._db.rows(_CLAIMS, [node])]


def _earliest(times: Sequence[float | None]) -> float | None:
    return min((time for time in times if time is not None), default=None)
