"""Changing runs in PostgreSQL, with other nodes at work on the same rows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import starmap

from rota_protocol.messages.model import State
from rota_supervisor.store import columns
from rota_supervisor.store.changes import ChangeSet
from rota_supervisor.store.later import NOTHING, Later
from rota_supervisor.store.postgres import arrays, updates
from rota_supervisor.store.postgres.claims import take_runs
from rota_supervisor.store.postgres.gates import PostgresGates
from rota_supervisor.store.postgres.inserts import insert_runs
from rota_supervisor.store.postgres.pipeline import Pipeline, Rows
from rota_supervisor.store.postgres.timers import PostgresTimers
from rota_supervisor.store.run_records import (
    Claim,
    NewRuns,
    Rank,
    Reservation,
    RunRow,
    Selection,
    Taken,
    Wanted,
    claim_ranges,
    key_gate,
)
from rota_supervisor.store.summary import Summary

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
_LOCK_NAMES = "select name from unnest(%b::text[]) name where try_lock_name(name)"
_NAMED = f"""
    select {columns.RUN} from runs where unique_name = any (%b::text[]) and ended is null
      and (attempts = 0 or (attempts = 1 and state = 'running' and steps = 0))
    for no key update
"""
_RESERVE = """
    insert into reserved_names select name, id, job, until
    from unnest(%b::text[], %s::float8[]) as given(name, until), lateral (
        select id, job from runs where unique_name = given.name and ended is null and attempts = 0 limit 1) stored
    on conflict (name) do update set run = excluded.run, job = excluded.job, until = excluded.until
"""
_IS_UNDER_WAY = "coalesce((select ended is null from runs where id = run), false)"
_RESERVED = f"""
    select name, run, job from reserved_names where name = any (%b::text[]) and (until > %s or {_IS_UNDER_WAY})
"""
_FORGET_RESERVATIONS = f"""
    delete from reserved_names where ctid = any (array (
        select ctid from reserved_names where until <= %s and not {_IS_UNDER_WAY}
        order by until limit 5000 for update skip locked))
"""
_EXPIRED = f"""
    select {columns.RUN} from runs where {columns.MAY_EXPIRE} and expires <= %s
    order by expires limit %s::int for no key update skip locked
"""
_NEXT_EXPIRY = (
    f"select (select expires from runs where {columns.MAY_EXPIRE} and expires > %s order by expires limit 1)"
)
_HEADS = """
    select * from (with recursive heads as (
        (select job, priority, line from runs where state = 'ready' order by job, -priority, line limit 1)
        union all
        select next.* from heads, lateral (
            select job, priority, line from runs where state = 'ready' and job > heads.job
            order by job, -priority, line limit 1) next)
    select job, -priority, line from heads) found
"""
_ASSIGN = f"""
    update runs set state = 'running', attempts = {columns.NEXT_ATTEMPT}, started = %s, node = %s,
                    worker = given.worker, seq = id + shift
    from unnest(%s::text[], %s::bigint[], %s::bigint[], %s::bigint[]) as given(worker, shift, first, last)
    where id between first and last
"""
_CLAIMS = f"select started, {columns.CLAIM} from runs where state = 'running' and node = %s order by seq"


class PostgresQueue:
    def __init__(self, db: Pipeline, summary: Summary, node: str) -> None:
        self._db = db
        self._summary = summary
        self._node = node
        self._gates = PostgresGates(db, summary)
        self._timers = PostgresTimers(db, summary, self._gates)

    def forget(self) -> None:
        """After a rollback."""
        self._gates.forget()
        self._timers.admission = NOTHING

    def add(self, batch: Sequence[NewRuns], now: float) -> Later[list[Sequence[int]]]:
        for runs in batch:
            if runs.state is State.READY:
                self._gates.touch(key_gate(key) for key in runs.keys if key)
                if runs.limit_gates:
                    gates = zip(runs.limit_gates, runs.keys, strict=True)
                    self._summary.touched.update((gate, None) for gate, key in gates if gate and not key)
                else:
                    self._summary.expect(runs.job, runs.priority)
            elif runs.state is State.SCHEDULED:
                self._timers.note_new(runs.due, runs.job, runs.priority)
            self._summary.expiring(runs.expires)
        ids = insert_runs(self._db, self._summary, batch, now)
        if reserving := [runs for runs in batch if runs.reserved_until is not None]:
            names, until = (
                [runs.unique_name for runs in reserving],
                [runs.reserved_until for runs in reserving],
            )
            self._db.send(_RESERVE, [arrays.of_text(names), arrays.literal(until)])
        return ids

    def apply(self, changes: ChangeSet) -> None:
        for update in changes.updates:
            updates.update_runs(self._db, update)
            self._summary.updated(update)
            # The next run of a key is most often of the same job as the one that lets go of it.
            for job, priority in (
                {(run.job, run.priority) for run in update.runs if run.key} if changes.releases else ()
            ):
                self._summary.expect(job, priority)
        if changes.outputs:
            updates.save_outputs(self._db, changes.outputs)
        updates.add_attempts(self._db, changes.new_attempts)
        self._gates.release(changes.releases)
        self._gates.touch(changes.touched_gates())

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

    def named(self, names: Collection[str]) -> Later[dict[str, list[RunRow]]]:
        given = [arrays.of_text(names)]
        locked = self._db.send(_LOCK_NAMES, given)

        def by_name(rows: Rows) -> dict[str, list[RunRow]]:
            found: dict[str, list[RunRow]] = {name: [] for (name,) in locked.get()}
            for run in starmap(RunRow, rows):
                found.get(run.unique_name or "", []).append(run)
            return found

        return self._db.send(_NAMED, given).then(by_name)

    def reserved(self, names: Collection[str], now: float) -> Later[dict[str, Reservation]]:
        found = self._db.send(_RESERVED, [arrays.of_text(names), now])
        return found.then(lambda rows: {name: Reservation(run_id, job) for name, run_id, job in rows})

    def forget_reservations(self, now: float) -> None:
        self._db.send(_FORGET_RESERVATIONS, [now])

    def expired(self, now: float, limit: int) -> Later[tuple[list[RunRow], float | None]]:
        runs = self._db.send(_EXPIRED, [now, limit])
        upcoming = self._db.send(_NEXT_EXPIRY, [now])
        return upcoming.then(lambda rows: (list(starmap(RunRow, runs.get())), rows[0][0]))

    def admit(self, now: float, limit: int, lead_s: float = 0.0) -> Later[float | None]:
        return self._timers.admit(now, limit, lead_s)

    def open_gates(self) -> Later[object]:
        self._timers.admission.get()
        return self._gates.open_touched()

    def heads(self) -> Later[dict[str, Rank]]:
        return self._db.send(_HEADS).then(lambda rows: {job: (rank, line) for job, rank, line in rows})

    def take(self, wanted: Sequence[Wanted]) -> Later[list[Taken]]:
        return take_runs(self._db, wanted)

    def assign(self, claims: Sequence[Claim], now: float) -> None:
        ranges = map(arrays.literal, zip(*claim_ranges(claims), strict=True))
        self._db.send(_ASSIGN, [now, self._node, *ranges])
        self._summary.assigned(claims)

    def claims(self) -> list[Claim]:
        return [claim for claim, _ in self.claims_of(self._node)]

    def claims_of(self, node: str) -> list[tuple[Claim, float]]:
        """Each with the time at which it was made."""
        return [(Claim(*row), started) for started, *row in self._db.rows(_CLAIMS, [node])]
