"""Jobs' specs and states in PostgreSQL, and which nodes have them.

Each scheduler keeps the catalog in memory. Its version is checked at the start of every turn, and again before
anything that a stale catalog could undo.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from rota_supervisor.store.interface import Conflict
from rota_supervisor.store.job_records import JobRow, JobState
from rota_supervisor.store.later import NOTHING, Later
from rota_supervisor.store.postgres import arrays, submit_terms
from rota_supervisor.store.postgres.pipeline import Pipeline, Rows, first_column

_DECLARE = """
    with given as (select * from unnest(%(jobs)s::text[], %(specs)b::bytea[]) as given(job, spec)),
    dropped as (delete from declarations where node = %(node)s and job not in (select job from given) returning 1),
    changed as (
        insert into declarations
        select job, %(node)s, coalesce((select min(since) from declarations known
                                        where known.job = given.job and known.spec = given.spec), now()), spec
        from given
        on conflict (job, node) do update set spec = excluded.spec, since = excluded.since
        where declarations.spec <> excluded.spec
        returning 1)
    select exists (select from dropped) or exists (select from changed)
"""
_DECLARED = """
    select distinct on (job) job, gone, spec from declarations join nodes on nodes.id = node
    order by job, gone, since desc, spec
"""
_STATES = "select name, state from job_states where name = any (%b::text[])"
_LOCK_STATES = """
    insert into job_states(name) select unnest(%b::text[])
    on conflict (name) do update set name = excluded.name returning name, state
"""
_SAVE_STATES = """
    update job_states set next_due = given.next_due, state = given.state
    from unnest(%b::text[], %s::float8[], %b::bytea[]) as given(name, next_due, state)
    where job_states.name between given.name and given.name
"""
_SAVE = """
    insert into jobs(name, present, added, spec, terms, signature)
    select * from unnest(%s::text[], %s::boolean[], %s::bytea[], %s::bytea[], %s::jsonb[], %s::bytea[])
    on conflict (name) do update
    set present = excluded.present, added = excluded.added, spec = excluded.spec, terms = excluded.terms,
        signature = excluded.signature
"""
_IS_PRESENT = "(select present from jobs where jobs.name = job_states.name)"
_STALE = "another node has changed the jobs"
# Fails the turn unless the catalog has the given version. A negative one is not checked.
VERSION_CHECK = (
    f"case when %(version)s::bigint >= 0 and catalog_version <> %(version)s then conflict('{_STALE}') end"
)
_DUE = f"""
    select name, state from job_states where next_due <= %s and {_IS_PRESENT}
    order by next_due limit %s::int for no key update skip locked
"""
_NEXT_DUE = f"""
    select next_due from job_states where next_due is not null and {_IS_PRESENT}
      and (next_due > extract(epoch from clock_timestamp())::float8
           or exists (select from job_states free where free.name = job_states.name for no key update skip locked))
    order by next_due limit 1
"""


class PostgresJobs:
    def __init__(self, db: Pipeline, node: str) -> None:
        self._db = db
        self._node = node
        self.version = -1
        self.jobs_of_gone_nodes: set[str] = set()
        self.has_raised_version = False
        self.end_turn(was_committed=False)

    def end_turn(self, was_committed: bool) -> None:
        if self.has_raised_version and not was_committed:
            self.version = -1  # another node may raise it to the very same number
        self.has_raised_version = False
        self._states: dict[str, bytes | None] = {}
        self._locked: set[str] = set()
        # By name, whether its state has been asked for under a lock, and the answer.
        self._asked: dict[str, tuple[bool, Later[Any]]] = {}
        self._unwritten_rows: dict[str, JobRow] = {}
        self._unwritten_dues: dict[str, float | None] = {}

    def declare(self, specs: dict[str, bytes]) -> dict[str, bytes]:
        self.version = self._db.value("select catalog_version from meta for no key update")
        given = {"node": self._node, "jobs": list(specs), "specs": list(specs.values()) or None}
        is_back = self._db.rows(
            "update nodes set gone = false where id = %s and gone returning 1", [self._node]
        )
        if self._db.value(_DECLARE, given) or is_back:
            self.raise_version()
        rows = self._db.rows(_DECLARED)
        self.jobs_of_gone_nodes = {job for job, gone, _ in rows if gone}
        return {job: spec for job, gone, spec in rows if not gone}

    def raise_version(self) -> None:
        if not self.has_raised_version:
            query = "update meta set catalog_version = catalog_version + 1 where catalog_version = %s::bigint"
            if not self._db.rows(f"{query} returning 1", [self.version]):
                raise Conflict(_STALE)
            self.version = self.version + 1
            self.has_raised_version = True

    def lock_catalog(self) -> None:
        """Until the turn ends, no other node can change it."""
        if self._db.value("select catalog_version from meta for share") != self.version:
            raise Conflict(_STALE)

    def rows(self) -> list[JobRow]:
        self.write()
        return [JobRow(*row) for row in self._db.rows("select name, spec, added, present from jobs")]

    def save(self, row: JobRow) -> None:
        self.raise_version()
        self._unwritten_rows[row.name] = row

    def delete(self, name: str) -> None:
        self.raise_version()
        self.write()
        self._db.send("delete from jobs where name = %s", [name])
        self._db.send("delete from job_states where name = %s", [name]).get()
        self._asked.pop(name, None)
        self._states.pop(name, None)
        self._locked.discard(name)

    def load(self, names: Sequence[str], *, lock: bool = False) -> Later[object]:
        missing = set(names).difference(self._locked if lock else self._states)
        asked = {name: one[1] for name in missing if (one := self._asked.get(name)) and one[0] >= lock}
        if not (wanted := sorted(missing.difference(asked))):
            return Later(lambda: [one.get() for one in asked.values()]) if asked else NOTHING
        keep = functools.partial(self._keep, wanted, lock)
        loaded: Later[Any] = self._db.send(_LOCK_STATES if lock else _STATES, [arrays.of_text(wanted)], keep)
        if lock:
            loaded = self.check_version()
        self._asked |= dict.fromkeys(wanted, (lock, loaded))
        return loaded

    def _keep(self, names: Sequence[str], is_locked: bool, rows: Rows) -> None:
        """One that was locked before may have been changed since this was asked."""
        found = dict.fromkeys(names) | dict(rows)
        self._states |= {name: state for name, state in found.items() if name not in self._locked}
        if is_locked:
            self._locked.update(found)

    def check_version(self) -> Later[Any]:
        """The node that had the lock may have changed the schedule, and a stale catalog here would change it back."""
        return self._db.send(f"select {VERSION_CHECK} from meta", {"version": self.version})

    def state(self, name: str, *, lock: bool = False) -> JobState:
        if name not in (self._locked if lock else self._states):
            self.load([name], lock=lock).get()
        return JobState.decode(self._states[name])

    def save_state(self, name: str, state: JobState) -> None:
        self._states[name] = state.encode()
        self._unwritten_dues[name] = state.next_due

    def write(self) -> None:
        """Ten thousand jobs may change in one turn, so changes are gathered and sent together."""
        if rows := [
            (r.name, r.present, r.added, r.spec, *submit_terms.of(r.spec))
            for r in self._unwritten_rows.values()
        ]:
            self._db.send(_SAVE, [list(column) for column in zip(*rows, strict=True)])
        if dues := self._unwritten_dues:
            states = arrays.of_bytes([self._states[name] for name in dues])
            self._db.send(_SAVE_STATES, [arrays.of_text(dues), arrays.literal(list(dues.values())), states])
        self._unwritten_rows = {}
        self._unwritten_dues = {}

    def due(self, now: float, limit: int) -> Later[list[str]]:
        self.write()
        found = self._db.send(_DUE, [now, limit], functools.partial(self._keep, (), True))
        return self.check_version().then(lambda _: first_column(found.get()))

    def next_due(self) -> Later[float | None]:
        """Passes over those that another node is firing: it will say what comes of them."""
        self.write()
        return self._db.send(_NEXT_DUE).then(lambda rows: rows[0][0] if rows else None)
