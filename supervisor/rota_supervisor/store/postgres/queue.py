"""The life of a run in PostgreSQL, from its submit to its end, with other nodes at work on the same rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rota_protocol.model import FINAL, State
from rota_supervisor.store.interface import Conflict, NameBusy
from rota_supervisor.store.postgres.history import BRIEF_RUN, CLAIM, read_output
from rota_supervisor.store.postgres.jobs import PostgresJobs
from rota_supervisor.store.postgres.keys import Keys
from rota_supervisor.store.postgres.session import Lock, Session
from rota_supervisor.store.records import (
    AHEAD_OF_ALL,
    BATCH_BYTES,
    MAX_ATTEMPTS_KEPT,
    ROW_BYTES,
    Claim,
    Ending,
    Ledger,
    NewRuns,
    Rank,
    RunRow,
    Taken,
)

# When to look again at what another node is working on.
RECHECK_S = 0.02
# Keeps each statement far shorter than the wait after which the link counts as dead.
_ROWS_PER_INSERT = 5000

SCHEDULED, BLOCKED, READY, RUNNING = State.SCHEDULED, State.BLOCKED, State.READY, State.RUNNING

_ADD = """
    insert into runs(id, line, state, key, payload, job, priority, created, due, hold, unique_name, occurrence, parent)
    select nextval('run_ids'), (select nextval('lines')) + place,
           coalesce(%(state)s, case when key is null then 'ready' else 'blocked' end), key, payload, %(job)s,
           %(priority)s::int, %(now)s, %(due)s, %(hold)s::int, %(unique)s, %(occurrence)s::bigint, %(parent)s::bigint
    from unnest(%(keys)s::text[], %(payloads)b::bytea[]) with ordinality as given(key, payload, place)
    returning id, line
"""
_ADMIT = """
    with due as (
        select id, row_number() over () as place from (
            select id from runs where state = 'scheduled' and due <= %s order by due, id limit %s::int
            for no key update) locked)
    update runs set state = case when key is null or holding then 'ready' else 'blocked' end,
                    line = (select nextval('lines')) + place
    from due where runs.id = due.id
    returning job, state, priority, line, key
"""
_HEADS = """
    with recursive heads as (
        (select job, priority, line from runs where state = 'ready' order by job, priority desc, line limit 1)
        union all
        select next.* from heads, lateral (
            select job, priority, line from runs where state = 'ready' and job > heads.job
            order by job, priority desc, line limit 1) next)
    select job, -priority, line from heads
"""
# A payload comes only with a run that fits the batch. The first row that is not locked says what is left.
_TAKE = f"""
    with locked as (
        select *, sum(octet_length(payload)) over (rows unbounded preceding) - octet_length(payload) as before
        from (select * from runs where state = 'ready' and job = %(job)s and priority >= %(lowest)s::int
              order by priority desc, line limit %(limit)s::int for update skip locked) runs)
    select {CLAIM}, case when before <= {BATCH_BYTES} then payload end from locked
    union all
    (select {CLAIM}, null from runs where state = 'ready' and job = %(job)s and id not in (select id from locked)
     order by priority desc, line limit 1)
"""
_SUCCEED = """
    update runs set state = 'succeeded', holding = false, node = null, error = null, started = given.started,
                    ended = given.ended, result = given.result, size = given.size
    from unnest(%b::bigint[], %b::bigint[], %b::float8[], %b::float8[], %b::bytea[], %b::bigint[])
         as given(id, seq, started, ended, result, size)
    where runs.id = given.id and runs.seq = given.seq and worker = %s and node is not null and not cancelling
"""
_PUT_BACK = """
    update runs set state = 'ready', node = null, started = null, attempts = attempts - 1
    from unnest(%b::bigint[], %b::bigint[]) as given(id, seq)
    where runs.id = given.id and runs.seq = given.seq and worker = %s and node is not null and not cancelling
"""
_END = """
    update runs set state = %(state)s, holding = holding and %(keeps_key)s, node = null, cancelling = false,
        started = %(started)s::float8, ended = %(ended)s::float8, due = %(due)s, result = %(result)b::bytea,
        attempts = attempts - %(uncharged)s::int, failures = failures + %(failed)s::int,
        losses = losses + %(lost)s::int, size = case when %(is_final)s then 0 else size end + %(grown)s::bigint,
        error = case when %(started)s::float8 is null then error else %(error)b::bytea end
    where id = %(id)s::bigint and seq = %(seq)s::bigint and worker = %(worker)s and node is not null
      and (%(cancelling)s or not cancelling)
    returning size
"""
_STALE = "a claim was taken over, or cancelled from another node"


class PostgresQueue:
    def __init__(self, db: Session, ledger: Ledger, jobs: PostgresJobs, node: str) -> None:
        self._db, self._ledger, self._jobs, self._node = db, ledger, jobs, node
        self.keys = Keys(db, ledger)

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
        shared |= {"occurrence": runs.occurrence, "parent": runs.parent}
        rows: list[Any] = []
        for start in range(0, len(runs.payloads), _ROWS_PER_INSERT):
            part = slice(start, start + _ROWS_PER_INSERT)
            given = {"keys": runs.keys[part] if keyed else None, "payloads": runs.payloads[part]}
            rows += self._db.rows(_ADD, shared | given)
        if state:
            self._ledger.moved(runs.job, None, state, len(rows))
            if state is SCHEDULED:
                self._ledger.scheduled(runs.due)
        else:
            self._ledger.moved(runs.job, None, BLOCKED, keyed)
            self._ledger.moved(runs.job, None, READY, len(rows) - keyed)
            self.keys.touch(runs.keys)
            if keyed < len(rows):
                self._ledger.ready(runs.job, runs.priority, rows[0][1])
        return [row[0] for row in rows]

    def _has_overdue(self, now: float) -> bool:
        earliest = self._earliest_timer()
        return earliest is not None and earliest <= now

    def _earliest_timer(self) -> float | None:
        due: float | None = self._db.value(
            "select due from runs where state = 'scheduled' order by due, id limit 1"
        )
        return due

    def admit(self, now: float, limit: int) -> float | None:
        earliest = self._earliest_timer()
        if earliest is None or earliest > now:
            return earliest
        # One node at a time, or a key's runs could get in line out of their order.
        if not self._db.try_lock(Lock.ADMISSION):
            return now + RECHECK_S
        rows = self._db.rows(_ADMIT, [now, limit])
        for (job, state), runs in Counter(row[:2] for row in rows).items():
            self._ledger.moved(job, SCHEDULED, State(state), runs)
        for job, state, priority, line, _ in rows:
            if state == READY:
                self._ledger.ready(job, priority, line)
        self.keys.touch(row[4] for row in rows)
        return self._earliest_timer()

    def pass_keys(self) -> None:
        self.keys.pass_on()

    def heads(self) -> dict[str, Rank]:
        return {job: (rank, line) for job, rank, line in self._db.rows(_HEADS)}

    def take(self, job: str, limit: int, min_priority: int, concurrency: int | None) -> Taken:
        room = limit
        if concurrency is not None:
            if not self._db.try_lock(Lock.CONCURRENCY, job):
                return Taken([], None, is_contended=True)
            query = "select count(*) from runs where state = 'running' and job = %s"
            room = concurrency - self._db.value(query, [job])
        wanted = max(0, min(limit, room))
        rows = self._db.rows(_TAKE, {"job": job, "lowest": min_priority, "limit": wanted})
        claims = [Claim(*row) for row in rows if row[-1] is not None]
        if len(rows) == len(claims):
            return Taken(claims, None)
        rest = Claim(*rows[len(claims)])
        is_being_taken = len(rows) == len(claims) + 1 <= wanted and rest.priority >= min_priority
        if is_being_taken and sum(claim.size for claim in claims) <= BATCH_BYTES:
            return Taken(claims, None)
        return Taken(claims, (-rest.priority, rest.line), concurrency is not None and len(claims) >= room)

    def assign(self, claims: Sequence[Claim], now: float) -> None:
        for worker, own in _by_worker(claims, claims).items():
            self._db.execute(
                """update runs set state = 'running', attempts = attempts + 1, started = %s, node = %s, worker = %s,
                                   seq = given.seq
                   from unnest(%b::bigint[], %b::bigint[]) as given(id, seq) where runs.id = given.id""",
                [now, self._node, worker, [claim.id for claim in own], [claim.seq for claim in own]],
            )
        self._ledger.moved(claims[0].job, READY, RUNNING, len(claims))

    def claims(self, node: str | None = None) -> list[Claim]:
        query = f"""select {CLAIM}, ''::bytea, worker, seq, cancelling from runs
                    where state = 'running' and node = %s"""
        return sorted(
            (Claim(*row) for row in self._db.rows(query, [node or self._node])), key=lambda c: c.seq
        )

    def settle(self, endings: Sequence[Ending]) -> None:
        succeeded, unstarted = [], []
        for ending in endings:
            if ending.state is State.SUCCEEDED and ending.output is None:
                succeeded.append(ending)
            elif ending.state is READY and ending.started is None:
                unstarted.append(ending.claim)
            else:
                self._settle_one(ending)
        for worker, own in _by_worker([ending.claim for ending in succeeded], succeeded).items():
            self._succeed(worker, own)
        for worker, claims in _by_worker(unstarted, unstarted).items():
            given = [[claim.id for claim in claims], [claim.seq for claim in claims], worker]
            if self._db.execute(_PUT_BACK, given).rowcount != len(claims):
                raise Conflict(_STALE)
            self._ledger.put_back(claims)
        self.keys.touch(ending.claim.key for ending in endings if not ending.keeps_key)

    def _succeed(self, worker: str, endings: list[Ending]) -> None:
        sizes = [ROW_BYTES + ending.claim.size + len(ending.result or b"") for ending in endings]
        columns = zip(
            *((e.claim.id, e.claim.seq, e.started, e.ended, e.result) for e in endings), strict=True
        )
        if self._db.execute(_SUCCEED, [*map(list, columns), sizes, worker]).rowcount != len(endings):
            raise Conflict(_STALE)
        self._ledger.succeeded([ending.claim.job for ending in endings], sizes)

    def _settle_one(self, ending: Ending) -> None:
        claim, state, is_final = ending.claim, ending.state, ending.state in FINAL
        # Until a run ends, `size` gathers what its attempts have left behind.
        grown = len(ending.error or b"")
        if ending.output:
            earlier = read_output(self._db, claim.id)
            output = earlier.then(ending.output)
            self._db.execute(
                """insert into outputs values (%s, %s, %b)
                   on conflict (run) do update set total = excluded.total, data = excluded.data""",
                [claim.id, *output],
            )
            grown += len(output.data) - len(earlier.data)
        if is_final:
            grown += ROW_BYTES + claim.size + len(ending.result or b"")
        elif ending.started is not None:
            self._note_attempt(claim.id, claim.attempt, ending.started, ending.ended, ending.error)
        row = self._db.row(
            _END,
            {"id": claim.id, "seq": claim.seq, "worker": claim.worker, "cancelling": claim.cancelling}
            | {"state": state.value, "keeps_key": ending.keeps_key, "is_final": is_final, "grown": grown}
            | {"started": ending.started, "ended": ending.ended if is_final else None}
            | {"due": ending.due if state is SCHEDULED else claim.due}
            | {"uncharged": not ending.charged, "failed": ending.failed, "lost": ending.lost}
            | {"error": ending.error, "result": ending.result},
        )
        if row is None:
            raise Conflict(_STALE)
        self._ledger.settled(ending, row[0])

    def _note_attempt(
        self, run_id: int, number: int, started: float, ended: float, error: bytes | None
    ) -> None:
        self._db.execute(
            """with surplus as (
                   delete from attempts where run = %(run)s::bigint and position <= (
                       select position from attempts where run = %(run)s::bigint
                       order by position desc limit 1 offset %(others)s::int))
               insert into attempts(run, number, started, ended, error)
               values (%(run)s::bigint, %(number)s::int, %(started)s, %(ended)s, %(error)b)""",
            {"run": run_id, "number": number, "started": started, "ended": ended, "error": error}
            | {"others": MAX_ATTEMPTS_KEPT - 1},
        )

    def named(self, unique: str) -> list[RunRow]:
        if not self._db.value("select try_lock_name(%s)", [unique]):
            raise NameBusy(f"an open transaction is submitting under the name {unique!r}")
        query = f"{BRIEF_RUN} where unique_name = %s and attempts = 0 and ended is null for no key update"
        return [RunRow(*row) for row in self._db.rows(query, [unique])]

    def withdraw(self, run: RunRow, now: float) -> None:
        size = self._db.value(
            """update runs set state = 'cancelled', holding = false, hold = 0, ended = %s,
               size = size + octet_length(payload) + %s where id = %s::bigint returning size""",
            [now, ROW_BYTES, run.id],
        )
        self._ledger.moved(run.job, run.state, State.CANCELLED, size=size)
        self.keys.touch([run.key])

    def ask_cancel(self, run: RunRow) -> None:
        self._db.execute("update runs set cancelling = true where id = %s::bigint", [run.id])

    def requeue(self, run: RunRow, due: float, replacement: NewRuns | None = None) -> None:
        if run.ended is not None:
            if run.started is not None and run.error:
                self._note_attempt(run.id, run.attempts, run.started, run.ended, run.error)
            self._db.execute(
                """update runs set ended = null, failures = 0, losses = 0, occurrence = null, unique_name = null,
                   size = size - octet_length(payload) - %s where id = %s::bigint""",
                [ROW_BYTES, run.id],
            )
        if replacement:
            self._db.execute(
                "update runs set payload = %b, priority = %s, key = %s, holding = false where id = %s::bigint",
                [replacement.payloads[0], replacement.priority, replacement.keys[0], run.id],
            )
        self._db.execute(
            "update runs set state = 'scheduled', hold = 0, holding = %s, due = %s where id = %s::bigint",
            [run.keeps_key_when_moved and not replacement, due, run.id],
        )
        self._ledger.moved(run.job, run.state, SCHEDULED, size=run.size)
        self._ledger.scheduled(due)
        self.keys.touch([run.key])

    def step_aside(self, job: str, limit: int) -> bool:
        keys = self._db.column(
            """update runs set state = 'blocked', hold = 1, holding = false, line = line - %s where id = any (array (
                   select id from runs where state = 'ready' and job = %s and holding limit %s::int
                   for no key update skip locked)) returning key""",
            [AHEAD_OF_ALL, job, limit],
        )
        if keys:
            self._jobs.insist_on_catalog()  # a node that is just bringing the job would not see these
            self._ledger.moved(job, READY, BLOCKED, len(keys))
            self.keys.touch(keys)
        return bool(keys)

    def step_in(self, job: str) -> None:
        query = "update runs set hold = 0 where state = 'blocked' and job = %s and hold = 1 returning key"
        self.keys.touch(self._db.column(query, [job]))

    def release_occurrence(self, job: str, number: int) -> None:
        dues = self._db.column(
            """update runs set state = 'scheduled', hold = 0
               where state = 'blocked' and job = %s and hold = 2 and occurrence = %s::bigint returning due""",
            [job, number],
        )
        if dues:
            self._ledger.moved(job, BLOCKED, SCHEDULED, len(dues))
            self._ledger.scheduled(min(dues))


def _by_worker(claims: Sequence[Claim], items: Sequence[Any]) -> dict[str, list[Any]]:
    grouped: dict[str, list[Any]] = {}
    for claim, item in zip(claims, items, strict=True):
        grouped.setdefault(claim.worker, []).append(item)
    return grouped
