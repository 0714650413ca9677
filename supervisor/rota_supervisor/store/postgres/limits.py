"""The gates of limits in PostgreSQL. One node at a time works on them, under a lock that it only tries."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import starmap

from rota_supervisor.store import columns
from rota_supervisor.store.later import Later
from rota_supervisor.store.postgres import arrays, counts
from rota_supervisor.store.postgres.jobs import PostgresJobs
from rota_supervisor.store.postgres.pipeline import Pipeline
from rota_supervisor.store.postgres.session import Lock
from rota_supervisor.store.run_records import GateRecord, GateRow, LetIn, RunRow, WaitReason
from rota_supervisor.store.summary import Summary

# What an update sets for a run that has its key, or needs none.
PAST_ITS_KEY = f"""state = case when limit_gate is null then 'ready' else 'blocked' end, gate = limit_gate,
                   waits_for = case when limit_gate is not null then '{WaitReason.LIMIT}' end"""


def wake(rows: str) -> str:
    """Leaves a wakeup at each gate of `rows`. It needs no lock, as no two wakeups ever conflict."""
    return f"insert into wakeups select 0, gate from {rows} where gate is not null group by gate"


_TAKE_WAKEUPS = """
    with taken as (
        delete from wakeups where ctid = any (array (
            select ctid from wakeups where at <= %(now)s
              and (select pg_try_advisory_xact_lock(%(lock)s::int, 0) from (
                       select from wakeups where at <= %(now)s order by at limit 1) first)
            order by at limit %(limit)s::int))
        returning gate)
    select array (select gate from taken)
"""
_HAS_LINE = "(select line from runs where gate = given.name order by line limit 1) is not null"
_LINED = f"select name from unnest(%b::text[]) as given(name) where {_HAS_LINE}"
_READ = f"""
    select given.name, record.state, forget_at, ready, running, {_HAS_LINE}
    from (select unnest(%b::text[]) union all {_LINED}) as given(name)
    left join lateral (select * from gates where name = given.name offset 0) record on true, lateral (
        select count(*) filter (where state = 'ready') as ready, count(*) filter (where state = 'running') as running
        from runs where limit_gate = given.name and {columns.HOLDS_LIMIT}) holders
"""
_WRITE = """
    with written as (
        insert into gates select * from unnest(%b::text[], %b::bytea[], %s::float8[])
        on conflict (name) do update set state = excluded.state, forget_at = excluded.forget_at)
    insert into wakeups select * from unnest(%s::float8[], %b::text[])
"""
_FORGET = """
    delete from gates where ctid = any (array (
        select ctid from gates where forget_at <= %s order by forget_at limit 20000 for update skip locked))
"""
_LET_IN = f"""
    with entering as (
        select first.id, name, row_number() over () as place
        from unnest(%b::text[], %s::int[]) as given(name, room), lateral (
            select id from runs where gate = given.name order by line limit room for no key update) first),
    let_in as (
        update runs set state = 'ready', waits_for = null, gate = null, line = (select nextval('lines')) + place
        from entering where runs.id between entering.id and entering.id
        returning name, job, priority, line),
    counted as ({counts.LET_IN})
    select * from let_in
"""
_LINE = f"select {columns.RUN} from runs where gate = %s order by line limit %s::int for no key update"


class PostgresLimits:
    def __init__(self, db: Pipeline, summary: Summary, jobs: PostgresJobs) -> None:
        self._jobs = jobs
        self._lock_class = db.session.lock_class(Lock.LIMITS)
        self._db = db
        self._summary = summary

    def lock(self, wait: bool) -> Later[bool]:
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        locked = self._db.send(f"select {function}(%s::int, 0)::text", [self._lock_class])
        # A turn that still goes by the old limits must not use up the wakeups that were left for the new.
        return self._jobs.check_version().then(lambda _: locked.get()[0][0] != "false")

    def take_wakeups(self, now: float, limit: int) -> Later[tuple[list[str], float | None]]:
        taken = self._db.send(_TAKE_WAKEUPS, {"now": now, "limit": limit, "lock": self._lock_class})
        upcoming = self._db.send("select (select at from wakeups order by at limit 1)")
        return upcoming.then(lambda rows: (taken.get()[0][0], rows[0][0]))

    def read(self, gates: Collection[str], if_lined: Collection[str] = ()) -> Later[list[GateRow]]:
        return self._db.send(_READ, [arrays.of_text(gates), arrays.of_text(if_lined)])

    def write(self, records: Sequence[GateRecord], wakeups: Sequence[tuple[float, str]]) -> None:
        given = [
            arrays.of_text([name for name, _, _ in records]),
            arrays.of_bytes([state for _, state, _ in records]),
            arrays.literal([forget_at for _, _, forget_at in records]),
            arrays.literal([at for at, _ in wakeups]),
            arrays.of_text([gate for _, gate in wakeups]),
        ]
        self._db.send(_WRITE, given)

    def forget(self, now: float) -> None:
        self._db.send(_FORGET, [now])

    def wake_all(self, at: float) -> None:
        self._db.send("insert into wakeups select %s, name from gates where forget_at is null", [at])

    def let_in(self, rooms: Mapping[str, int]) -> LetIn:
        names = arrays.of_text(rooms)
        let_in = self._db.send(_LET_IN, [names, arrays.literal(list(rooms.values()))])
        lined = self._db.column(_LINED, [names])
        rows = let_in.get()
        for _, job, priority, line in rows:
            self._summary.ready(job, priority, line)
        return LetIn([row[:2] for row in rows], set(lined))

    def line(self, gate: str, limit: int) -> list[RunRow]:
        return list(starmap(RunRow, self._db.rows(_LINE, [gate, limit])))
