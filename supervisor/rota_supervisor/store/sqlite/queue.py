"""Changing runs in SQLite."""

from __future__ import annotations

import functools
import operator
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, count, groupby

import msgspec

from rota_protocol.messages import requests
from rota_protocol.messages.model import State
from rota_supervisor.store import columns
from rota_supervisor.store.changes import ChangeSet
from rota_supervisor.store.interface import Receipt
from rota_supervisor.store.later import NOTHING, Later
from rota_supervisor.store.run_records import (
    BATCH_BYTES,
    Claim,
    NewRuns,
    Rank,
    Reservation,
    RunRow,
    Selection,
    Taken,
    WaitReason,
    Wanted,
    claim_ranges,
    key_gate,
)
from rota_supervisor.store.sqlite import receipts, updates
from rota_supervisor.store.sqlite.gates import SqliteGates
from rota_supervisor.store.sqlite.lines import Lines
from rota_supervisor.store.sqlite.statements import json_list, parts
from rota_supervisor.store.summary import Summary

SCHEDULED = State.SCHEDULED
BLOCKED = State.BLOCKED
READY = State.READY
RUNNING = State.RUNNING

_ROWS_PER_INSERT = (64, 8, 1)
_shared_values = operator.attrgetter(*columns.SHARED_BY_NEW_RUNS)

_SELECT = """
    select id from runs indexed by runs_by_state
    where state = :state and job = :job and id > :after and (:waits_for is null or waits_for = :waits_for)
      and (:occurrence is null or occurrence = :occurrence) and (not :has_key or key is not null)
    order by id limit :limit
"""
_BY_ID = f"select {columns.RUN} from runs where id in (select value from json_each(?)) order by id"
_NAMED = f"""
    select {columns.RUN} from runs indexed by runs_named
    where unique_name = ? and ended is null and (attempts = 0 or (attempts = 1 and state = 'running' and steps = 0))
"""
_NEXT_DUE = "select min(due) from runs indexed by runs_due where state = 'scheduled'"
_EXPIRED = f"""
    select {columns.RUN} from runs indexed by runs_expiring where {columns.MAY_EXPIRE} and expires <= ?
    order by expires limit ?
"""
_NEXT_EXPIRY = (
    f"select min(expires) from runs indexed by runs_expiring where {columns.MAY_EXPIRE} and expires > ?"
)
_IS_UNDER_WAY = "exists (select 1 from runs where id = run and ended is null)"
_RESERVED = f"""
    select name, run, job from reserved_names
    where name in (select value from json_each(?)) and (until > ? or {_IS_UNDER_WAY})
"""
_FORGET_RESERVATIONS = f"""
    delete from reserved_names where name in (
        select name from reserved_names where until <= ? and not {_IS_UNDER_WAY} order by until limit 5000)
"""
_OVERDUE_KEYS = """
    select value from json_each(?) given where exists (
        select 1 from runs indexed by runs_due_by_key where state = 'scheduled' and runs.key = given.value and due <= ?)
"""
_DUE = f"""
    select id, job, priority, iif({columns.HOLDS_KEY}, null, {columns.KEY_GATE}), limit_gate
    from runs indexed by runs_due
    where state = 'scheduled' and due <= ? and (due <= ? or key is null) order by due, id limit ?
"""
_ADMIT = "update runs set state = 'ready', line = ? where id = ?"
_BLOCK = f"""
    update runs set state = 'blocked', waits_for = iif(?1 is limit_gate, '{WaitReason.LIMIT}', '{WaitReason.GATE}'),
                    gate = ?1, line = ?2
    where id = ?3
"""
_HEADS = """
    select job, -priority, line from runs where id in (
        select (select id from runs r indexed by runs_ready where r.state = 'ready' and r.job = c.job
                order by priority desc, line limit 1)
        from counts c where c.state = 'ready' and c.runs > 0)
"""
# A large payload is fetched only once it is known to be taken.
_TAKE = f"""
    select {columns.NEW_CLAIM}, {columns.SMALL_PAYLOAD} from runs indexed by runs_ready
    where state = 'ready' and job = ? order by priority desc, line limit ?
"""
_TAKE_ONE = f"select {columns.NEW_CLAIM}, payload from runs where id = ? and +state = 'ready'"
_RUNNING = "select count(*) from runs indexed by runs_by_state where state = 'running' and job = ?"
_ASSIGN = f"""
    update or fail runs set state = 'running', attempts = {columns.NEXT_ATTEMPT}, started = ?, worker = ?, seq = id + ?
    where id between ? and ?
"""


@functools.cache
def _insert(rows: int, own_values: int) -> str:
    """It takes the first id and line, what the runs share, and then for each the last so many of its own values.

    Those are its limit's gate, the gate at which it waits, its key and its payload.
    """
    own = ", ".join(["null"] * (4 - own_values) + ["?"] * own_values)
    shared = columns.SHARED_BY_NEW_RUNS
    return f"""
        insert or fail into runs(id, line, created, state, waits_for, {", ".join(shared)},
                                 limit_gate, gate, key, payload)
        select ? + column1, ? + column1, ?, iif(column3 is null, ?, 'blocked'),
               iif(column3 is null, ?, iif(column3 is column2, '{WaitReason.LIMIT}', '{WaitReason.GATE}')),
               {", ".join("?" * len(shared))}, column2, column3, column4, column5
        from (values {", ".join(f"({row}, {own})" for row in range(rows))})"""


class SqliteQueue:
    def __init__(self, db: sqlite3.Connection, summary: Summary) -> None:
        self._db = db
        self._summary = summary
        self._last_id: int = db.execute(
            "select max(value, coalesce((select max(id) from runs), 0)) from meta where name = 'last_id'"
        ).fetchone()[0]
        self.lines = Lines(db)
        self._gates = SqliteGates(db, summary, self.lines)

    def add(self, batch: Sequence[NewRuns], now: float) -> Later[list[Sequence[int]]]:
        ids = [self._add(runs, now) for runs in batch]
        answers = {
            runs.request[0]: Receipt(runs.request[1], requests.encode(requests.Submitted(list(own))))
            for runs, own in zip(batch, ids, strict=True)
            if runs.request
        }
        if answers:
            receipts.save(self._db, answers, now)
        return Later.of(ids)

    def _add(self, runs: NewRuns, now: float) -> Sequence[int]:
        late = self._keys_with_overdue_timers(runs, now) if runs.state is READY and any(runs.keys) else None
        if not late:
            return self._insert(runs, now)
        ids: list[int] = []
        for is_late, keys in groupby(runs.keys, lambda key: key in late):
            part = slice(len(ids), len(ids) + len(list(keys)))
            own = {name: getattr(runs, name)[part] for name in ("payloads", "keys", "limit_gates")}
            ids += self._insert(
                msgspec.structs.replace(runs, **own, state=SCHEDULED if is_late else READY), now
            )
        return ids

    def _keys_with_overdue_timers(self, runs: NewRuns, now: float) -> set[str]:
        if (earliest := self._next_due()) is None or earliest > now:
            return set()
        return {
            key for (key,) in self._db.execute(_OVERDUE_KEYS, (json_list(set(filter(None, runs.keys))), now))
        }

    def _insert(self, runs: NewRuns, now: float) -> Sequence[int]:
        total = len(runs.payloads)
        has_keys = any(runs.keys)
        ids = range(self._last_id + 1, self._last_id + 1 + total)
        self._last_id += total
        line = self.lines.places(total)
        waits_at: list[str | None] = [None] * total
        if has_keys and runs.state is READY:
            waits_at = self._gates.arrive(ids, [key and key_gate(key) for key in runs.keys])
        if runs.limit_gates and runs.state is READY:
            waits_at = self._on_to_limits(waits_at, runs.limit_gates)
        each: list[Sequence[object]] = [waits_at, runs.keys] if has_keys or runs.limit_gates else []
        each = [runs.limit_gates, *each] if runs.limit_gates else each
        shared = (now, runs.state.value, runs.waits_for, *_shared_values(runs))
        for part in parts(total, _ROWS_PER_INSERT):
            own: Iterable[object] = runs.payloads[part]
            if each:
                own = chain.from_iterable(zip(*(values[part] for values in each), own, strict=True))
            given = (ids[part.start], line + part.start, *shared, *own)
            self._db.execute(_insert(part.stop - part.start, len(each) + 1), given)
        if runs.reserved_until is not None:
            reservation = (runs.unique_name, ids[0], runs.job, runs.reserved_until)
            self._db.execute("replace into reserved_names values (?, ?, ?, ?)", reservation)
        self._summary.expiring(runs.expires)
        if (not_waiting := waits_at.count(None)) < total:
            self._summary.moved(runs.job, None, BLOCKED, total - not_waiting)
        self._summary.moved(runs.job, None, runs.state, not_waiting)
        if runs.state is SCHEDULED:
            self._summary.scheduled(runs.due)
        elif runs.state is READY and not_waiting:
            self._summary.ready(runs.job, runs.priority, line)
        return ids

    def _on_to_limits(
        self, waits_at: Sequence[str | None], limit_gates: Sequence[str | None]
    ) -> list[str | None]:
        """The runs that need not wait for a key get in line at their limits."""
        both = list(zip(waits_at, limit_gates, strict=True))
        self._summary.touched.update((limit, None) for key, limit in both if limit and not key)
        return [key or limit for key, limit in both]

    def apply(self, changes: ChangeSet) -> None:
        for update in changes.updates:
            updates.update_runs(self._db, update)
            self._summary.updated(update)
        if changes.outputs:
            updates.save_outputs(self._db, changes.outputs)
        if changes.new_attempts:
            updates.add_attempts(self._db, changes.new_attempts)
        if changes.releases or changes.gates_to_open:
            self._gates.release(changes.releases)
            self._gates.open(changes.touched_gates())

    def select(self, selection: Selection, after: int, limit: int) -> list[RunRow]:
        given = msgspec.structs.asdict(selection) | {"after": after, "limit": limit}
        ids = sorted(
            run_id
            for state in selection.states
            for (run_id,) in self._db.execute(_SELECT, given | {"state": state})
        )
        return [RunRow(*row) for row in self._db.execute(_BY_ID, (json_list(ids[:limit]),))]

    def named(self, names: Collection[str]) -> Later[dict[str, list[RunRow]]]:
        return Later.of({name: [RunRow(*row) for row in self._db.execute(_NAMED, (name,))] for name in names})

    def reserved(self, names: Collection[str], now: float) -> Later[dict[str, Reservation]]:
        rows = self._db.execute(_RESERVED, (json_list(names), now))
        return Later.of({name: Reservation(run_id, job) for name, run_id, job in rows})

    def forget_reservations(self, now: float) -> None:
        self._db.execute(_FORGET_RESERVATIONS, (now,))

    def expired(self, now: float, limit: int) -> Later[tuple[list[RunRow], float | None]]:
        runs = [RunRow(*row) for row in self._db.execute(_EXPIRED, (now, limit))]
        return Later.of((runs, self._db.execute(_NEXT_EXPIRY, (now,)).fetchone()[0]))

    def _next_due(self) -> float | None:
        due: float | None = self._db.execute(_NEXT_DUE).fetchone()[0]
        return due

    def admit(self, now: float, limit: int, lead_s: float = 0.0) -> Later[float | None]:
        if rows := self._db.execute(_DUE, (now + lead_s, now, limit)).fetchall():
            ids, jobs, priorities, gates, limit_gates = zip(*rows, strict=True)
            waits_at = self._gates.arrive(ids, gates) if any(gates) else gates
            if any(limit_gates):
                waits_at = self._on_to_limits(waits_at, limit_gates)
            first_line = self.lines.places(len(rows))
            placed = list(zip(waits_at, count(first_line), ids))
            self._db.executemany(_ADMIT, [run[1:] for run in placed if run[0] is None])
            self._db.executemany(_BLOCK, [run for run in placed if run[0] is not None])
            for (job, is_ready), runs in Counter(
                zip(jobs, [at is None for at in waits_at], strict=True)
            ).items():
                self._summary.moved(job, SCHEDULED, READY if is_ready else BLOCKED, runs)
            for job, priority, at, line in zip(jobs, priorities, waits_at, count(first_line)):
                if at is None:
                    self._summary.ready(job, priority, line)
        return Later.of(self._next_due())

    def open_gates(self) -> Later[object]:
        """Each gate was opened as soon as it had room."""
        return NOTHING

    def heads(self) -> Later[dict[str, Rank]]:
        return Later.of({job: (rank, line) for job, rank, line in self._db.execute(_HEADS)})

    def take(self, wanted: Sequence[Wanted]) -> Later[list[Taken]]:
        return Later.of([self._take(one) for one in wanted])

    def _take(self, wanted: Wanted) -> Taken:
        room = wanted.limit
        if wanted.concurrency is not None:
            room = wanted.concurrency - self._db.execute(_RUNNING, (wanted.job,)).fetchone()[0]
        most = max(0, min(wanted.limit, room))
        if wanted.only is None:
            rows = self._db.execute(
                _TAKE, (wanted.job, most + 1)
            ).fetchall()  # the last row says what is left
        else:
            rows = self._db.execute(_TAKE_ONE, (wanted.only,)).fetchall()
        claims: list[Claim] = []
        size = 0
        min_priority = wanted.min_priority
        for row in rows:
            claim = Claim(*row)
            if len(claims) >= most or claim.priority < min_priority or size > BATCH_BYTES:
                at_limit = wanted.concurrency is not None and len(claims) >= room
                return Taken(claims, (-claim.priority, claim.line), at_limit)
            if claim.payload is None:
                (claim.payload,) = self._db.execute(
                    "select payload from runs where id = ?", (claim.id,)
                ).fetchone()
            size += claim.payload_size
            claims.append(claim)
        return Taken(claims, None)

    def assign(self, claims: Sequence[Claim], now: float) -> None:
        self._db.executemany(_ASSIGN, [(now, *one) for one in claim_ranges(claims)])
        self._summary.assigned(claims)

    def claims(self) -> list[Claim]:
        query = f"select {columns.CLAIM} from runs where state = 'running' order by seq"
        return [Claim(*row) for row in self._db.execute(query)]
