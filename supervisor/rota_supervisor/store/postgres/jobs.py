"""Jobs' specs and states in PostgreSQL, and which nodes have them.

Each scheduler keeps the catalogue in memory. Its version is checked at the start of every turn, and again before
anything that a stale catalogue could undo.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from rota_protocol.jobs.options import FIELD
from rota_protocol.jobs.signature import key_text
from rota_protocol.values import codec
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.store.interface import Conflict
from rota_supervisor.store.job_records import JobRow, JobState
from rota_supervisor.store.postgres.session import Session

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
_STATES = "select name, state from job_states where name = any (%s::text[])"
_LOCK_STATES = """
    insert into job_states(name) select unnest(%s::text[])
    on conflict (name) do update set name = excluded.name returning name, state
"""
_SAVE_STATES = """
    update job_states set next_due = given.next_due, state = given.state
    from unnest(%s::text[], %s::float8[], %s::bytea[]) as given(name, next_due, state)
    where job_states.name between given.name and given.name
"""
_SAVE = """
    insert into jobs select * from unnest(%s::text[], %s::boolean[], %s::bytea[], %s::bytea[], %s::jsonb[])
    on conflict (name) do update
    set present = excluded.present, added = excluded.added, spec = excluded.spec, terms = excluded.terms
"""
_IS_PRESENT = "(select present from jobs where jobs.name = job_states.name)"
_STALE = "another node has changed the jobs"


class PostgresJobs:
    def __init__(self, db: Session, node: str) -> None:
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
        self._unwritten_rows: dict[str, JobRow] = {}
        self._unwritten_dues: dict[str, float | None] = {}

    def declare(self, specs: dict[str, bytes]) -> dict[str, bytes]:
        self.version = self._db.value("select catalog_version from meta for no key update")
        given = {"node": self._node, "jobs": list(specs), "specs": list(specs.values()) or None}
        is_back = self._db.execute(
            "update nodes set gone = false where id = %s and gone", [self._node]
        ).rowcount
        if self._db.value(_DECLARE, given) or is_back:
            self.raise_version()
        rows = self._db.rows(_DECLARED)
        self.jobs_of_gone_nodes = {job for job, gone, _ in rows if gone}
        return {job: spec for job, gone, spec in rows if not gone}

    def raise_version(self) -> None:
        if not self.has_raised_version:
            query = "update meta set catalog_version = catalog_version + 1 where catalog_version = %s::bigint"
            if not self._db.execute(query, [self.version]).rowcount:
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
        self._db.execute("delete from jobs where name = %s", [name])
        self._db.execute("delete from job_states where name = %s", [name])
        self._states.pop(name, None)
        self._locked.discard(name)

    def load(self, names: Sequence[str], *, lock: bool = False) -> None:
        wanted = sorted(set(names).difference(self._locked if lock else self._states))
        if not wanted:
            return
        self._states |= dict.fromkeys(wanted) | dict(
            self._db.rows(_LOCK_STATES if lock else _STATES, [wanted])
        )
        if lock:
            self._locked.update(wanted)
            # Whoever had a lock may have put in a new schedule, which ours would take for a mistake.
            if self.version >= 0 and self._db.value("select catalog_version from meta") != self.version:
                raise Conflict(_STALE)

    def state(self, name: str, *, lock: bool = False) -> JobState:
        self.load([name], lock=lock)
        return JobState.decode(self._states[name])

    def save_state(self, name: str, state: JobState) -> None:
        self._states[name] = state.encode()
        self._unwritten_dues[name] = state.next_due

    def write(self) -> None:
        """Ten thousand jobs may change in one turn, so changes are gathered and sent together."""
        if rows := [
            (r.name, r.present, r.added, r.spec, terms(r.spec)) for r in self._unwritten_rows.values()
        ]:
            self._db.execute(_SAVE, [list(column) for column in zip(*rows, strict=True)])
        if dues := self._unwritten_dues:
            self._db.execute(
                _SAVE_STATES, [list(dues), list(dues.values()), [self._states[name] for name in dues]]
            )
        self._unwritten_rows = {}
        self._unwritten_dues = {}

    def due(self, now: float, limit: int) -> list[str]:
        self.write()
        query = f"""select name from job_states where next_due <= %s and {_IS_PRESENT}
                    order by next_due limit %s::int for no key update skip locked"""
        return self._db.column(query, [now, limit])

    def next_due(self) -> float | None:
        """Passes over those that another node is firing: it will say what comes of them."""
        self.write()
        due: float | None = self._db.value(
            f"""select next_due from job_states where next_due is not null and {_IS_PRESENT}
               and (next_due > extract(epoch from clock_timestamp())::float8
                    or exists (select from job_states free where free.name = job_states.name
                               for no key update skip locked))
               order by next_due limit 1"""
        )
        return due


def terms(encoded_spec: bytes | None) -> str | None:
    """What `submit` in SQL needs to know of a job. None for one that users may not name."""
    spec = msgspec.msgpack.decode(encoded_spec, type=JobSpec) if encoded_spec else None
    if spec is None or spec.kind.is_internal:
        return None
    parameters = spec.parameters
    key_parts = FIELD.split(spec.options.key) if spec.options.key else []
    described: dict[str, Any] = {
        "positional": [p.name for p in parameters if p.kind in ("positional", "either")],
        "named": [p.name for p in parameters if p.kind in ("keyword", "either")],
        "required": [p.name for p in parameters if p.required],
        "any_args": any(p.kind == "*" for p in parameters),
        "any_kwargs": any(p.kind == "**" for p in parameters),
        "defaults": {
            p.name: key_text(codec.decode(p.default))
            for p in parameters
            if p.default and p.name in key_parts[1::2]
        },
        "key": key_parts,
        "priority": spec.options.priority,
    }
    return msgspec.json.encode(described).decode()
