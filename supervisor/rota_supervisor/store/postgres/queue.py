"""The life of a run in PostgreSQL, from its submit to its end, with other nodes at work on the same rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rota_protocol.messages.model import State
from rota_supervisor.store.changes import Changes
from rota_supervisor.store.interface import NameBusy
from rota_supervisor.store.postgres.history import BRIEF_RUN, CLAIM
from rota_supervisor.store.postgres.jobs import PostgresJobs
from rota_supervisor.store.postgres.keys import Keys
from rota_supervisor.store.postgres.outcomes import STRETCHES, Outcomes, as_stretches
from rota_supervisor.store.postgres.session import Lock, Session
from rota_supervisor.store.records import (
    AHEAD_OF_ALL,
    BATCH_BYTES,
    FIRST,
    KEYED_RUN_COLUMNS,
    ROW_BYTES,
    SWEEP_BYTES,
    Claim,
    Hold,
    KeyedRun,
    Move,
    NewRuns,
    Rank,
    RunRow,
    Settlement,
    Taken,
)

# When to look again at what another node is working on.
_RECHECK_S = 0.02
# Keeps each statement far shorter than the wait after which the link counts as dead.
_ROWS_PER_STATEMENT = 5000

SCHEDULED, BLOCKED, READY, RUNNING = State.SCHEDULED, State.BLOCKED, State.READY, State.RUNNING

_ADD = """
    insert into runs(id, line, state, key, payload, job, priority, created, due, hold, unique_name, occurrence, parent,
                     has_own_key)
    select nextval('run_ids'), (select nextval('lines')) + place,
           coalesce(%(state)s, case when key is null then 'ready' else 'blocked' end), key, payload, %(job)s,
           %(priority)s::int, %(now)s, %(due)s, %(hold)s::int, %(unique)s, %(occurrence)s::bigint, %(parent)s::bigint,
           %(has_own_key)s
    from unnest(%(keys)s::text[], %(payloads)b::bytea[]) with ordinality as given(key, payload, place)
    returning id, line
"""
_ADMIT = """
    with due as (
        select id, row_number() over () as place from (
            select id from runs where state = 'scheduled' and due <= %s and (due <= %s or key is null)
            order by due, id limit %s::int for no key update) locked)
    update runs set state = case when key is null or holding then 'ready' else 'blocked' end,
                    line = (select nextval('lines')) + place
    from due where runs.id between due.id and due.id
    returning job, state, priority, line, key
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
# While any transaction holds an old snapshot, the entries of runs that have been taken stay at the index's head.
_FROM_START = "(-priority, line) >= (%(rank)s::int, %(line)s::bigint)"
# A payload comes only with a run that fits the batch. The first row that is not locked says what is left.
_TAKE = f"""
    with locked as (
        select *, sum(octet_length(payload)) over (rows unbounded preceding) - octet_length(payload) as before
        from (select id, job, state, key, due, attempts, failures, losses, occurrence, priority, line, size, payload
              from runs where state = 'ready' and job = %(job)s and -priority <= -%(lowest)s::bigint
                and {_FROM_START}
              order by -priority, line limit %(limit)s::int for update skip locked) runs)
    select {CLAIM}, case when before <= {BATCH_BYTES} then payload end from locked
    union all
    (select {CLAIM}, null from runs where state = 'ready' and job = %(job)s and {_FROM_START}
       and id not in (select id from locked)
     order by -priority, line limit 1)
"""
_LET_GO = f"""
    update runs set hold = 0, state = %(state)s where id = any (array (
        select id from runs
        where state = 'blocked' and job = %(job)s and -id < -%(after)s::bigint and hold = %(hold)s::int
          and coalesce(occurrence = %(occurrence)s::bigint, true)
        order by -id desc limit {_ROWS_PER_STATEMENT} for no key update))
    returning id, key, due
"""
_WITHDRAW_JOB = f"""
    update runs set state = 'cancelled', holding = false, hold = 0, ended = %(now)s,
                    size = size + octet_length(payload) + {ROW_BYTES}
    where id = any (array (
        select id from runs where state = %(state)s and job = %(job)s and -id < -%(after)s::bigint
        order by -id desc limit {_ROWS_PER_STATEMENT} for no key update))
    returning id, occurrence, key, size
"""
_UNFINISHED = f"""
    select {KEYED_RUN_COLUMNS} from (
        select *, sum(octet_length(payload)) over (order by id) - octet_length(payload) as before
        from (select first.* from unnest(%(states)s::text[]) as wanted(name), lateral (
                  select {KEYED_RUN_COLUMNS} from runs
                  where state = wanted.name and job = %(job)s and -id < -%(after)s::bigint
                  order by -id desc limit %(limit)s::int for no key update) first
              order by id limit %(limit)s::int) runs) sized
    where before <= {SWEEP_BYTES} order by id
"""
_MOVE = """
    update runs set state = given.state, key = given.key, holding = given.holding, hold = given.hold
    from unnest(%s::bigint[], %s::text[], %s::text[], %s::boolean[], %s::smallint[])
         as given(id, state, key, holding, hold)
    where runs.id between given.id and given.id
"""


class PostgresQueue:
    def __init__(self, db: Session, changes: Changes, jobs: PostgresJobs, node: str) -> None:
        self._db, self._changes, self._jobs, self._node = db, changes, jobs, node
        self.keys = Keys(db, changes)
        self._outcomes = Outcomes(db, changes)

    def add(self, runs: NewRuns, now: float) -> Sequence[int]:
        keyed = len(runs.keys) - runs.keys.count(None)
        state = (
            BLOCKED
            if runs.hold
            else SCHEDULED
            if runs.due > now or (keyed and self._has_overdue(now))
            else None
        )
        shared = {"state": state and state.value, "job": runs.job, "priority": runs.priority, "now": now}
        shared |= {"due": runs.due, "hold": int(runs.hold), "unique": runs.unique}
        shared |= {"occurrence": runs.occurrence, "parent": runs.parent, "has_own_key": runs.has_own_key}
        rows: list[Any] = []
        for start in range(0, len(runs.payloads), _ROWS_PER_STATEMENT):
            part = slice(start, start + _ROWS_PER_STATEMENT)
            given = {"keys": runs.keys[part] if keyed else None, "payloads": runs.payloads[part]}
            rows += self._db.rows(_ADD, shared | given)
        if state:
            self._changes.moved(runs.job, None, state, len(rows))
            if state is SCHEDULED:
                self._changes.scheduled(runs.due)
        else:
            self._changes.moved(runs.job, None, BLOCKED, keyed)
            self._changes.moved(runs.job, None, READY, len(rows) - keyed)
            self.keys.touch(runs.keys)
            if keyed < len(rows):
                self._changes.ready(runs.job, runs.priority, rows[0][1])
        return [row[0] for row in rows]

    def _has_overdue(self, now: float) -> bool:
        earliest = self._earliest_timer()
        return earliest is not None and earliest <= now

    def _earliest_timer(self) -> float | None:
        due: float | None = self._db.value(
            "select due from runs where state = 'scheduled' order by due, id limit 1"
        )
        return due

    def admit(self, now: float, limit: int, lead_s: float = 0.0) -> float | None:
        earliest = self._earliest_timer()
        if earliest is None or earliest > now + lead_s:
            return earliest
        # One node at a time, or a key's runs could get in line out of their order.
        if not self._db.try_lock(Lock.ADMISSION):
            return now + _RECHECK_S
        rows = self._db.rows(_ADMIT, [now + lead_s, now, limit])
        for (job, state), runs in Counter(row[:2] for row in rows).items():
            self._changes.moved(job, SCHEDULED, State(state), runs)
        for job, state, priority, line, _ in rows:
            if state == READY:
                self._changes.ready(job, priority, line)
        self.keys.touch(row[4] for row in rows)
        return self._earliest_timer()

    def pass_keys(self) -> None:
        self.keys.pass_on()

    def heads(self) -> dict[str, Rank]:
        return {job: (rank, line) for job, rank, line in self._db.rows(_HEADS)}

    def take(
        self, job: str, limit: int, min_priority: int, concurrency: int | None, start: Rank = FIRST
    ) -> Taken:
        room = limit
        if concurrency is not None:
            if not self._db.try_lock(Lock.CONCURRENCY, job):
                return Taken([], None, is_contended=True)
            query = "select count(*) from runs where state = 'running' and job = %s"
            room = concurrency - self._db.value(query, [job])
        wanted = max(0, min(limit, room))
        rows = self._db.rows(
            _TAKE, {"job": job, "lowest": min_priority, "limit": wanted, "rank": start[0], "line": start[1]}
        )
        claims = [Claim(*row) for row in rows if row[-1] is not None]
        if len(rows) == len(claims):
            return Taken(claims, None)
        rest = Claim(*rows[len(claims)])
        is_being_taken = len(rows) == len(claims) + 1 <= wanted and rest.priority >= min_priority
        if is_being_taken and sum(claim.size for claim in claims) <= BATCH_BYTES:
            return Taken(claims, None)
        return Taken(claims, (-rest.priority, rest.line), concurrency is not None and len(claims) >= room)

    def take_run(self, run: RunRow, concurrency: int | None) -> Taken:
        taken = self.take(run.job, 1, run.priority, concurrency, (-run.priority, run.line))
        return Taken([claim for claim in taken.claims if claim.id == run.id], None, False, taken.is_contended)

    def assign(self, claims: Sequence[Claim], now: float) -> None:
        self._db.execute(
            f"""update runs set state = 'running', attempts = attempts + 1, started = %s, node = %s,
                                worker = given.worker, seq = id + shift
                from {STRETCHES} where id between first and last""",
            [now, self._node, *as_stretches(claims)],
        )
        self._changes.moved(claims[0].job, READY, RUNNING, len(claims))

    def claims(self) -> list[Claim]:
        return [claim for claim, _ in self.claims_of(self._node)]

    def claims_of(self, node: str) -> list[tuple[Claim, float]]:
        query = f"""select started, {CLAIM}, ''::bytea, worker, seq, cancelling from runs
                    where state = 'running' and node = %s order by seq"""
        return [(Claim(*row), started) for started, *row in self._db.rows(query, [node])]

    def settle(self, settlements: Sequence[Settlement]) -> None:
        self._outcomes.settle(settlements)
        self.keys.touch(settlement.claim.key for settlement in settlements if not settlement.keeps_key)

    def named(self, unique: str) -> list[RunRow]:
        if not self._db.value("select try_lock_name(%s)", [unique]):
            raise NameBusy(f"an open transaction is submitting under the name {unique!r}")
        query = f"""{BRIEF_RUN} where unique_name = %s and ended is null
                    and (attempts = 0 or (attempts = 1 and state = 'running')) for no key update"""
        return [RunRow(*row) for row in self._db.rows(query, [unique])]

    def withdraw(self, run: RunRow, now: float) -> None:
        size = self._db.value(
            """update runs set state = 'cancelled', holding = false, hold = 0, ended = %s,
               size = size + octet_length(payload) + %s where id = %s::bigint returning size""",
            [now, ROW_BYTES, run.id],
        )
        self._changes.moved(run.job, run.state, State.CANCELLED, size=size)
        self.keys.touch([run.key])

    def withdraw_job(self, job: str, now: float) -> list[tuple[int, int | None]]:
        withdrawn: list[tuple[int, int | None]] = []
        # Another node may move a run into a state that has been passed already, so it ends on a pass that finds none.
        while True:
            before = len(withdrawn)
            for state in (SCHEDULED, BLOCKED, READY):
                given = {"job": job, "now": now, "state": state.value, "after": 0}
                while rows := self._db.rows(_WITHDRAW_JOB, given):
                    self._changes.moved(job, state, State.CANCELLED, len(rows), sum(row[3] for row in rows))
                    self.keys.touch(row[2] for row in rows)
                    withdrawn += (row[:2] for row in rows)
                    given["after"] = max(row[0] for row in rows)
            if len(withdrawn) == before:
                return withdrawn

    def ask_cancel(self, run_ids: list[int]) -> list[int]:
        query = "update runs set cancelling = true where id = any (%b::bigint[]) and node is not null returning id"
        return self._db.column(query, [run_ids])

    def unfinished(self, job: str, states: Sequence[State], after: int, limit: int) -> list[KeyedRun]:
        given = {"job": job, "states": [state.value for state in states], "after": after, "limit": limit}
        return [KeyedRun(*row) for row in self._db.rows(_UNFINISHED, given)]

    def move(self, job: str, moves: Sequence[Move]) -> None:
        rows = [(run.id, state.value, key, holding, int(hold)) for run, state, key, holding, hold in moves]
        self._db.execute(_MOVE, [list(column) for column in zip(*rows, strict=True)])
        self.keys.touch(self._changes.rekeyed(job, moves))

    def requeue(self, run: RunRow, due: float, replacement: NewRuns | None = None) -> None:
        if run.ended is not None:
            if run.started is not None and run.error:
                self._outcomes.note_attempt(run.id, run.attempts, run.started, run.ended, run.error)
            self._db.execute(
                """update runs set ended = null, failures = 0, losses = 0, occurrence = null, unique_name = null,
                   size = size - octet_length(payload) - %s where id = %s::bigint""",
                [ROW_BYTES, run.id],
            )
        if replacement:
            self._db.execute(
                """update runs set payload = %b, priority = %s, key = %s, has_own_key = %s, holding = false
                   where id = %s::bigint""",
                [
                    replacement.payloads[0],
                    replacement.priority,
                    replacement.keys[0],
                    replacement.has_own_key,
                    run.id,
                ],
            )
        self._db.execute(
            "update runs set state = 'scheduled', hold = 0, holding = %s, due = %s where id = %s::bigint",
            [run.keeps_key_when_moved and not replacement, due, run.id],
        )
        self._changes.moved(run.job, run.state, SCHEDULED, size=run.size)
        self._changes.scheduled(due)
        self.keys.touch([run.key])

    def join_occurrence(self, run: RunRow, number: int, must_wait: bool) -> None:
        self._db.execute("update runs set occurrence = %s where id = %s::bigint", [number, run.id])
        if must_wait:
            self._db.execute("update runs set state = 'blocked', hold = 2 where id = %s::bigint", [run.id])
            self._changes.moved(run.job, SCHEDULED, BLOCKED)

    def step_aside(self, job: str, limit: int) -> bool:
        keys = self._db.column(
            """update runs set state = 'blocked', hold = 1, holding = false, line = line - %s where id = any (array (
                   select id from runs where state = 'ready' and job = %s and holding order by line limit %s::int
                   for no key update skip locked)) returning key""",
            [AHEAD_OF_ALL, job, limit],
        )
        if keys:
            self._jobs.insist_on_catalog()  # a node that is just bringing the job would not see these
            self._changes.moved(job, READY, BLOCKED, len(keys))
            self.keys.touch(keys)
        return bool(keys)

    def step_in(self, job: str) -> None:
        self.keys.touch(key for _, key, _ in self._let_go(job, Hold.JOB_ABSENT, None, BLOCKED))

    def release_occurrence(self, job: str, number: int) -> None:
        if dues := [due for _, _, due in self._let_go(job, Hold.EARLIER_OCCURRENCE, number, SCHEDULED)]:
            self._changes.moved(job, BLOCKED, SCHEDULED, len(dues))
            self._changes.scheduled(min(dues))

    def _let_go(self, job: str, hold: Hold, occurrence: int | None, state: State) -> Iterator[Any]:
        given = {"job": job, "hold": int(hold), "occurrence": occurrence, "state": state.value, "after": 0}
        while rows := self._db.rows(_LET_GO, given):
            yield from rows
            given["after"] = max(row[0] for row in rows)
