"""Moving a stopped node's SQLite store into PostgreSQL, in one transaction."""

from __future__ import annotations

import contextlib
import fcntl
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg import sql

from rota_protocol.errors import Refused
from rota_protocol.messages.work import ONE_OFF_JOB
from rota_protocol.system.home import Home
from rota_supervisor.config.job_kinds import (
    kind_by_name,
    one_off_name,
)
from rota_supervisor.store import MIGRATED_SUFFIX, columns
from rota_supervisor.store.postgres import submit_terms
from rota_supervisor.store.postgres.cluster import identity
from rota_supervisor.store.postgres.schema import migrations
from rota_supervisor.store.postgres.session import Session
from rota_supervisor.store.sqlite.file.opening import open_database

_TIMEOUT_S = 600.0
# One-off programs stay with their node, so in a cluster their job bears its name.
_JOB = f"iif(job = '{ONE_OFF_JOB}', :one_off, job)"
_TABLES = {
    f"attempts({columns.ATTEMPT}, output_end)": f"select {columns.ATTEMPT}, output_end from attempts order by rowid",
    "gates(name, state, forget_at)": "select name, state, forget_at from gates",
    "gate_holders(gate, run)": "select gate, run from gate_holders",
    "wakeups(at, gate)": "select at, gate from wakeups",
    "reserved_names(name, run, job, until)": "select name, run, job, until from reserved_names",
    f"steps({columns.STEP})": f"select {columns.STEP} from steps",
    "messages(run, name, sent, value)": "select run, name, sent, value from messages order by id",
    "cascades(run, action, after)": "select run, action, after from cascades",
    "outputs(run, total, data)": "select run, total, data from outputs",
    "counts(writer, job, state, runs, bytes)": f"select 0, {_JOB}, state, runs, bytes from counts",
    "causes": f"select cause, {_JOB}, failed, retrying, latest, earliest, 0 from causes",
    "backfill": "select * from backfill",
    "periods": "select *, 0 from periods",
    "uptimes": "select * from uptimes",
    "workers": "select * from workers",
    "job_states(name, next_due, state)": f"select name, next_due, state from job_states where name <> '{ONE_OFF_JOB}'",
    "receipts(channel, seq, at, answer)": "select channel, seq, at, answer from receipts",
}


class Moved(NamedTuple):
    runs: int
    jobs: int
    location: str


def move_to_postgres(home: Home, url: str, schema_name: str) -> Moved:
    """The SQLite file is renamed afterwards, so that no node can run its waiting runs a second time."""
    if not home.store.exists():
        raise Refused(f"there is no SQLite store at {home.store}")
    target = Session(url, schema_name, _TIMEOUT_S)
    with _stopped(home), contextlib.closing(target):
        with contextlib.closing(open_database(home.store)) as source:
            if source.execute("select 1 from runs where state = 'running'").fetchone():
                raise Refused("the node was killed with runs under way; start it, stop it, and migrate then")
            try:
                moved = _copy(source, target, one_off_name(identity.node_name(home)))
            except psycopg.Error as error:
                raise Refused(f"nothing was moved: {target.explain(error) or error}") from None
            except sqlite3.Error as error:
                raise Refused(f"nothing was moved: {home.store} cannot be read: {error}") from None
        try:
            target.script("commit")
        except psycopg.Error as error:
            raise Refused(
                f"the commit was not confirmed: {target.explain(error) or error}. Migrate again; if the target "
                f"then holds runs, it went through, and {home.store} should be deleted"
            ) from None
        home.store.rename(home.store.with_suffix(MIGRATED_SUFFIX))
    return moved


@contextlib.contextmanager
def _stopped(home: Home) -> Iterator[None]:
    with home.lock.open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"a node is running in {home.path}; stop it first") from None
        yield


def _copy(source: sqlite3.Connection, target: Session, one_off: str) -> Moved:
    target.connect()
    target.begin(_TIMEOUT_S)
    migrations.migrate(target)
    target.script("lock table meta, runs, nodes")
    if target.value("select is_called or exists (select from runs) from run_ids"):
        raise Refused(
            f"{target.location} has held runs already, whose ids would clash; set another `schema`, or drop this one"
        )
    if target.value("select exists (select from nodes where status <> 'inactive' and expires > now())"):
        raise Refused(f"a node is running on {target.location}; stop it first")
    target.script("truncate nodes, declarations, jobs, job_states, counts, receipts, causes, backfill")
    names = ", ".join(
        name for (name,) in source.execute("select name from pragma_table_info('runs') where name <> 'job'")
    )
    runs_table = {f"runs({names}, job)": f"select {names}, {_JOB} from runs"}
    for table, query in (runs_table | _TABLES).items():
        _fill(target, table, source.execute(query, {"one_off": one_off}))
    jobs = source.execute(
        "select name, present, added, spec from jobs where name <> ?", [ONE_OFF_JOB]
    ).fetchall()
    _fill(
        target,
        "jobs(name, present, added, spec, terms, signature)",
        [(*job, *submit_terms.of(job[-1])) for job in jobs],
    )
    meta = dict(source.execute("select name, value from meta"))
    runs, last_id = source.execute("select count(*), max(id) from runs").fetchone()
    # Unlike setval, this is undone with the transaction.
    for sequence, last in (("run_ids", max(meta["last_id"], last_id or 0)), ("lines", meta["line_ceiling"])):
        target.execute(sql.SQL("alter sequence {} restart {}").format(sql.Identifier(sequence), last + 1))
    return Moved(runs, sum(not kind_by_name(job[0]).is_internal for job in jobs), target.location)


def _fill(target: Session, table: str, rows: Iterable[Sequence[Any]]) -> None:
    assert target.connection
    with target.connection.cursor().copy(f"copy {table} from stdin") as copy:
        for row in rows:
            copy.write_row(row)
