"""The life of a run in SQLite, from its submit to its end."""

from __future__ import annotations

import contextlib
import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, count

from rota_protocol.messages.model import FINAL, State
from rota_supervisor.store.changes import Changes
from rota_supervisor.store.interface import Conflict
from rota_supervisor.store.records import (
    AHEAD_OF_ALL,
    BATCH_BYTES,
    FIRST,
    KEYED_RUN_COLUMNS,
    MAX_ATTEMPTS_KEPT,
    ROW_BYTES,
    SWEEP_BYTES,
    Claim,
    KeyedRun,
    Move,
    NewRuns,
    Rank,
    RunRow,
    Settlement,
    Taken,
    stretches,
)
from rota_supervisor.store.sqlite import batches
from rota_supervisor.store.sqlite.history import BRIEF_RUN, read_output
from rota_supervisor.store.sqlite.lines import Lines

_CLAIM = """id, job, key, due, attempts + (state = 'ready'), failures, losses, occurrence, priority, line,
            size + length(payload)"""
_TOKEN = "id = ? and seq = ? and worker = ? and state = 'running'"
_FINAL_SIZE = f"size + length(payload) + {ROW_BYTES}"
_WITHDRAW = f"update runs set state = 'cancelled', holding = 0, hold = 0, ended = ?, size = {_FINAL_SIZE}"
_STALE = "an outcome came under a stale claim"

SCHEDULED, BLOCKED, READY, RUNNING = State.SCHEDULED, State.BLOCKED, State.READY, State.RUNNING
SUCCEEDED = State.SUCCEEDED


class SqliteQueue:
    def __init__(self, db: sqlite3.Connection, changes: Changes) -> None:
        self._db, self._changes = db, changes
        self._last_id: int = db.execute(
            "select max(value, coalesce((select max(id) from runs), 0)) from meta where name = 'last_id'"
        ).fetchone()[0]
        self.lines = Lines(db, changes)

    def add(self, runs: NewRuns, now: float) -> Sequence[int]:
        total = len(runs.payloads)
        ids = range(self._last_id + 1, self._last_id + 1 + total)
        self._last_id += total
        has_keys, line = any(runs.keys), self.lines.places(total)
        if runs.hold:
            states = ["blocked"] * total
        elif runs.due > now or (has_keys and self._has_overdue(now)):
            states = ["scheduled"] * total
            self._changes.scheduled(runs.due)
        else:
            states = self.lines.states_in_line(runs.keys) if has_keys else ["ready"] * total
        shared = (
            runs.job,
            runs.priority,
            now,
            runs.due,
            int(runs.hold),
            runs.unique,
            runs.occurrence,
            runs.parent,
            runs.has_own_key,
        )
        for part in batches.parts(total, batches.INSERT_SIZES):
            own: Iterable[object] = runs.payloads[part]
            if has_keys:
                own = chain.from_iterable(zip(states[part], runs.keys[part], own, strict=True))
            given = (ids[part.start], line + part.start, states[0], *shared, *own)
            self._db.execute(batches.insert(part.stop - part.start, has_keys), given)
        for state in set(states):
            self._changes.moved(runs.job, None, State(state), states.count(state))
            if state == "ready":
                self._changes.ready(runs.job, runs.priority, line)
        return ids

    def _has_overdue(self, now: float) -> bool:
        query = "select 1 from runs indexed by runs_due where state = 'scheduled' and due <= ? limit 1"
        return self._db.execute(query, (now,)).fetchone() is not None

    def admit(self, now: float, limit: int, lead_s: float = 0.0) -> float | None:
        rows = self._db.execute(
            """select id, job, priority, iif(holding, null, key) from runs indexed by runs_due
               where state = 'scheduled' and due <= ? and (due <= ? or key is null) order by due, id limit ?""",
            (now + lead_s, now, limit),
        ).fetchall()
        if rows:
            ids, jobs, priorities, keys = zip(*rows, strict=True)
            states, first_line = self.lines.states_in_line(keys), self.lines.places(len(rows))
            self._db.executemany(
                "update runs set state = ?, holding = ? = 'ready' and key is not null, line = ? where id = ?",
                zip(states, states, count(first_line), ids),
            )
            for (job, state), runs in Counter(zip(jobs, states, strict=True)).items():
                self._changes.moved(job, SCHEDULED, State(state), runs)
            for job, priority, state, line in zip(jobs, priorities, states, count(first_line)):
                if state == "ready":
                    self._changes.ready(job, priority, line)
        query = "select min(due) from runs indexed by runs_due where state = 'scheduled'"
        due: float | None = self._db.execute(query).fetchone()[0]
        return due

    def pass_keys(self) -> None:
        """With no other node to wait for, each key was passed on as it was freed."""

    def heads(self) -> dict[str, Rank]:
        rows = self._db.execute(
            """select job, -priority, line from runs where id in (
                   select (select id from runs r indexed by runs_ready where r.state = 'ready' and r.job = c.job
                           order by priority desc, line limit 1)
                   from counts c where c.state = 'ready' and c.runs > 0)"""
        )
        return {job: (rank, line) for job, rank, line in rows}

    def take(
        self, job: str, limit: int, min_priority: int, concurrency: int | None, start: Rank = FIRST
    ) -> Taken:
        room = limit if concurrency is None else self._places_left(job, concurrency)
        # A large payload is fetched only once it is known to be taken.
        rows = self._db.execute(
            f"""select {_CLAIM}, iif(length(payload) < 4096, payload, null) from runs indexed by runs_ready
                where state = 'ready' and job = ? order by priority desc, line limit ?""",
            (job, max(0, min(limit, room)) + 1),
        ).fetchall()
        claims: list[Claim] = []
        size = 0
        for row in rows:
            claim = Claim(*row)
            if len(claims) >= min(limit, room) or claim.priority < min_priority or size > BATCH_BYTES:
                return Taken(
                    claims, (-claim.priority, claim.line), len(claims) >= room and concurrency is not None
                )
            if claim.payload is None:
                (claim.payload,) = self._db.execute(
                    "select payload from runs where id = ?", (claim.id,)
                ).fetchone()
            size += claim.size
            claims.append(claim)
        return Taken(claims, None)

    def take_run(self, run: RunRow, concurrency: int | None) -> Taken:
        if concurrency is not None and self._places_left(run.job, concurrency) <= 0:
            return Taken([], None)
        query = f"select {_CLAIM}, payload from runs where id = ? and +state = 'ready'"
        return Taken([Claim(*row) for row in self._db.execute(query, (run.id,))], None)

    def _places_left(self, job: str, concurrency: int) -> int:
        query = "select count(*) from runs indexed by runs_by_state where state = 'running' and job = ?"
        return concurrency - int(self._db.execute(query, (job,)).fetchone()[0])

    def assign(self, claims: Sequence[Claim], now: float) -> None:
        self._db.executemany(
            """update runs set state = 'running', attempts = attempts + 1, started = ?, worker = ?, seq = id + ?
               where id between ? and ?""",
            [(now, *stretch) for stretch in stretches(claims)],
        )
        self._changes.moved(claims[0].job, READY, RUNNING, len(claims))

    def claims(self) -> list[Claim]:
        query = (
            f"select {_CLAIM}, x'', worker, seq, cancelling from runs where state = 'running' order by seq"
        )
        return [Claim(*row) for row in self._db.execute(query)]

    def settle(self, settlements: Sequence[Settlement]) -> None:
        succeeded, unstarted = [], []
        for settlement in settlements:
            if settlement.state is SUCCEEDED and settlement.output is None:
                succeeded.append(settlement)
            elif settlement.state is READY and settlement.started is None:
                unstarted.append(settlement.claim)
            else:
                self._settle_one(settlement)
        if succeeded:
            self._succeed(succeeded)
        if unstarted:
            put_back = self._db.executemany(
                """update runs set state = 'ready', started = null, attempts = attempts - 1
                   where worker = ? and seq = id + ? and id between ? and ? and +state = 'running'""",
                stretches(unstarted),
            )
            if put_back.rowcount != len(unstarted):
                raise Conflict(_STALE)
            self._changes.put_back(unstarted)
        self.lines.pass_on([e.claim.key for e in settlements if e.claim.key is not None and not e.keeps_key])

    def _succeed(self, settlements: list[Settlement]) -> None:
        sizes = [
            ROW_BYTES + settlement.claim.size + len(settlement.result or b"") for settlement in settlements
        ]
        given: list[object] = []
        for settlement, size in zip(settlements, sizes, strict=True):
            # sqlite3 binds a bytearray directly, but first looks for an adapter for bytes.
            claim, result = settlement.claim, bytearray(settlement.result or b"")
            given += (settlement.started, settlement.ended, result, size, claim.id, claim.seq, claim.worker)
        updated, width = 0, batches.SUCCEED_COLUMNS
        for part in batches.parts(len(settlements), batches.SUCCEED_SIZES):
            statement = batches.succeed(part.stop - part.start)
            updated += self._db.execute(statement, given[part.start * width : part.stop * width]).rowcount
        if updated != len(settlements):
            raise Conflict(_STALE)
        self._changes.succeeded([settlement.claim.job for settlement in settlements], sizes)

    def _settle_one(self, settlement: Settlement) -> None:
        claim, state, is_final = settlement.claim, settlement.state, settlement.state in FINAL
        # Until a run ends, `size` gathers what its attempts have left behind.
        grown = len(settlement.error or b"")
        if settlement.output:
            earlier = read_output(self._db, claim.id)
            output = earlier.then(settlement.output)
            self._db.execute(
                """insert into outputs(run, total, data) values (?, ?, ?)
                   on conflict (run) do update set total = excluded.total, data = excluded.data""",
                (claim.id, *output),
            )
            grown += len(output.data) - len(earlier.data)
        if is_final:
            grown += ROW_BYTES + claim.size + len(settlement.result or b"")
        elif settlement.started is not None:
            self._note_attempt(
                claim.id, claim.attempt, settlement.started, settlement.ended, settlement.error
            )
        updated = self._db.execute(
            f"""update runs set state = ?, holding = holding and ?, started = ?, ended = ?, due = ?,
                attempts = attempts - ?, failures = failures + ?, losses = losses + ?, cancelling = 0,
                size = iif(?, 0, size) + ?, error = iif(?, ?, error), result = ? where {_TOKEN}""",
            (
                *(
                    state.value,
                    settlement.keeps_key,
                    settlement.started,
                    settlement.ended if is_final else None,
                ),
                *(
                    settlement.due if state is SCHEDULED else claim.due,
                    not settlement.charged,
                    settlement.failed,
                    settlement.lost,
                ),
                *(is_final, grown, settlement.started is not None, settlement.error, settlement.result),
                *(claim.id, claim.seq, claim.worker),
            ),
        )
        if not updated.rowcount:
            raise Conflict(_STALE)
        self._changes.settled(settlement, grown if is_final else 0)

    def _note_attempt(
        self, run_id: int, number: int, started: float, ended: float, error: bytes | None
    ) -> None:
        self._db.execute(
            "insert into attempts(run, number, started, ended, error) values (?, ?, ?, ?, ?)",
            (run_id, number, started, ended, error),
        )
        self._db.execute(
            """delete from attempts where rowid in (
                   select rowid from attempts where run = ? order by rowid desc limit -1 offset ?)""",
            (run_id, MAX_ATTEMPTS_KEPT),
        )

    def named(self, unique: str) -> list[RunRow]:
        query = f"""{BRIEF_RUN} indexed by runs_named where unique_name = ? and ended is null
                    and (attempts = 0 or (attempts = 1 and state = 'running'))"""
        return [RunRow(*row) for row in self._db.execute(query, (unique,))]

    def withdraw(self, run: RunRow, now: float) -> None:
        self._db.execute(f"{_WITHDRAW} where id = ?", (now, run.id))
        (size,) = self._db.execute("select size from runs where id = ?", (run.id,)).fetchone()
        self._changes.moved(run.job, run.state, State.CANCELLED, size=size)
        if run.holding and run.key is not None:
            self.lines.pass_on([run.key])

    def withdraw_job(self, job: str, now: float) -> list[tuple[int, int | None]]:
        withdrawn: list[tuple[int, int | None]] = []
        freed: list[str] = []
        for state in (BLOCKED, SCHEDULED, READY):
            rows = self._db.execute(
                f"select id, occurrence, iif(holding, key, null), {_FINAL_SIZE} from runs where state = ? and job = ?",
                (state.value, job),
            ).fetchall()
            self._db.execute(f"{_WITHDRAW} where state = ? and job = ?", (now, state.value, job))
            self._changes.moved(job, state, State.CANCELLED, len(rows), sum(row[3] for row in rows))
            withdrawn += (row[:2] for row in rows)
            freed += (row[2] for row in rows if row[2] is not None)
        self.lines.pass_on(freed)
        return withdrawn

    def ask_cancel(self, run_ids: list[int]) -> list[int]:
        chosen = "id in (select value from json_each(?)) and +state = 'running'"
        self._db.execute(f"update runs set cancelling = 1 where {chosen}", (str(run_ids),))
        return [
            run_id for (run_id,) in self._db.execute(f"select id from runs where {chosen}", (str(run_ids),))
        ]

    def unfinished(self, job: str, states: Sequence[State], after: int, limit: int) -> list[KeyedRun]:
        query = """select id from runs indexed by runs_by_state
                   where state = ? and job = ? and id > ? order by id limit ?"""
        ids = sorted(
            row[0] for state in states for row in self._db.execute(query, (state.value, job, after, limit))
        )
        query = (
            f"select {KEYED_RUN_COLUMNS} from runs where id in (select value from json_each(?)) order by id"
        )
        runs, size = list[KeyedRun](), 0
        with contextlib.closing(self._db.execute(query, (str(ids[:limit]),))) as rows:
            while size <= SWEEP_BYTES and (row := rows.fetchone()):
                runs.append(KeyedRun(*row))
                size += len(runs[-1].payload)
        return runs

    def move(self, job: str, moves: Sequence[Move]) -> None:
        self._db.executemany(
            "update runs set state = ?, key = ?, holding = ?, hold = ? where id = ?",
            [(state.value, key, holding, int(hold), run.id) for run, state, key, holding, hold in moves],
        )
        self.lines.pass_on(self._changes.rekeyed(job, moves))

    def requeue(self, run: RunRow, due: float, replacement: NewRuns | None = None) -> None:
        if run.ended is not None:
            if run.started is not None and run.error:
                self._note_attempt(run.id, run.attempts, run.started, run.ended, run.error)
            self._db.execute(
                """update runs set ended = null, failures = 0, losses = 0, occurrence = null, unique_name = null,
                   size = size - length(payload) - ? where id = ?""",
                (ROW_BYTES, run.id),
            )
        if replacement:
            self._db.execute(
                "update runs set payload = ?, priority = ?, key = ?, has_own_key = ?, holding = 0 where id = ?",
                (
                    replacement.payloads[0],
                    replacement.priority,
                    replacement.keys[0],
                    replacement.has_own_key,
                    run.id,
                ),
            )
        keeps_key = run.keeps_key_when_moved and not replacement
        self._db.execute(
            "update runs set state = 'scheduled', hold = 0, holding = ?, due = ? where id = ?",
            (keeps_key, due, run.id),
        )
        self._changes.moved(run.job, run.state, SCHEDULED, size=run.size)
        self._changes.scheduled(due)
        if run.holding and not keeps_key and run.key is not None:
            self.lines.pass_on([run.key])

    def join_occurrence(self, run: RunRow, number: int, must_wait: bool) -> None:
        self._db.execute("update runs set occurrence = ? where id = ?", (number, run.id))
        if must_wait:
            self._db.execute("update runs set state = 'blocked', hold = 2 where id = ?", (run.id,))
            self._changes.moved(run.job, SCHEDULED, BLOCKED)

    def step_aside(self, job: str, limit: int) -> bool:
        # Each is at the head of its key's line, so it will go before all that wait there, in the order they left.
        query = """select id, key from runs indexed by runs_ready
                   where state = 'ready' and job = ? and holding = 1 limit ?"""
        keys = dict(self._db.execute(query, (job, limit)).fetchall())
        self._db.executemany(
            "update runs set state = 'blocked', hold = 1, holding = 0, line = line - ? where id = ?",
            [(AHEAD_OF_ALL, run_id) for run_id in keys],
        )
        self._changes.moved(job, READY, BLOCKED, len(keys))
        self.lines.pass_on(keys.values())
        return bool(keys)

    def step_in(self, job: str) -> None:
        aside = self._db.execute(
            """select id, key from runs indexed by runs_by_state
               where state = 'blocked' and job = ? and hold = 1 order by line""",
            (job,),
        ).fetchall()
        self._db.executemany("update runs set hold = 0 where id = ?", [row[:1] for row in aside])
        keys = dict.fromkeys(key for _, key in aside)
        held = self.lines.held(keys)
        self.lines.pass_on([key for key in keys if key not in held])

    def release_occurrence(self, job: str, number: int) -> None:
        runs, chosen = (
            "runs indexed by runs_by_state",
            "state = 'blocked' and job = ? and hold = 2 and occurrence = ?",
        )
        query = f"select count(*), min(due) from {runs} where {chosen}"
        how_many, earliest = self._db.execute(query, (job, number)).fetchone()
        if how_many:
            self._db.execute(f"update {runs} set state = 'scheduled', hold = 0 where {chosen}", (job, number))
            self._changes.moved(job, BLOCKED, SCHEDULED, how_many)
            self._changes.scheduled(earliest)
