"""The SQLite schema, as the migrations that make it."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence

from rota_protocol.errors import Refused
from rota_supervisor.store.interface import Migration

APPLICATION_ID = 0x526F7461  # "Rota"


MIGRATIONS = [
    Migration(
        1,
        """
        create table meta(name text primary key, value integer not null) without rowid;
        insert into meta values ('migrated_to', 1), ('oldest_reader', 1), ('last_id', 0), ('line_ceiling', 0);

        -- Large values come last, so that reading the other columns never walks their pages.
        create table runs(
            id integer primary key,
            job text not null,
            state text not null,
            key text,
            holding integer not null default 0,
            hold integer not null default 0,
            priority integer not null,
            line integer not null default 0,
            created real not null,
            due real not null,
            started real,
            ended real,
            attempts integer not null default 0,
            failures integer not null default 0,
            losses integer not null default 0,
            cancelling integer not null default 0,
            unique_name text,
            occurrence integer,
            parent integer,
            worker text,
            seq integer,
            size integer not null default 0,
            error blob,
            payload blob not null,
            result blob
        );
        create index runs_by_state on runs(state, job);
        create index runs_due on runs(due) where state = 'scheduled';
        create index runs_ready on runs(job, priority desc, line) where state = 'ready';
        create index runs_blocked on runs(key, line) where state = 'blocked' and hold = 0;
        create unique index runs_holding on runs(key) where holding = 1;
        create index runs_by_key on runs(key) where key is not null;
        create index runs_named on runs(unique_name) where unique_name is not null and ended is null;
        create index runs_ended on runs(state = 'failed', ended) where ended is not null;

        create table attempts(run integer not null, number integer not null, started real not null,
                              ended real not null, error blob not null);
        create index attempts_by_run on attempts(run);
        create table outputs(run integer primary key, total integer not null, data blob not null);
        create table counts(job text not null, state text not null, runs integer not null,
                            bytes integer not null, primary key (job, state)) without rowid;

        create table jobs(name text primary key, present integer not null, added blob, spec blob);
        create table job_states(name text primary key, next_due real, state blob not null);
        create index jobs_due on job_states(next_due) where next_due is not null;

        create table receipts(channel blob primary key, seq integer not null, at real not null,
                              answer blob not null) without rowid;
        """,
    ),
    # Whether the submit named the key, which a new template then leaves alone. Null where that was not noted.
    Migration(1, "alter table runs add column has_own_key integer"),
    # SQLite 3.34 cannot drop a column, so the table is made again.
    Migration(
        3,
        """
        -- Only a gate that differs from a key's defaults has a row.
        create table gates(name text primary key, capacity integer not null, next_start real) without rowid;
        create index gates_due on gates(next_start) where next_start is not null;
        -- `place` is 0 at a gate of capacity one, so that the database refuses a second holder. Elsewhere it is `run`.
        create table gate_holders(gate text not null, place integer not null, run integer not null,
                                  primary key (gate, place)) without rowid;
        insert into gate_holders select 'key:' || key, 0, id from runs where holding = 1 and key is not null;

        -- Large values come last, so that reading the other columns never walks their pages.
        create table new_runs(
            id integer primary key,
            job text not null,
            state text not null,
            waits_for text check ((waits_for is not null) = (state = 'blocked')),
            gate text,
            key text,
            priority integer not null,
            line integer not null default 0,
            created real not null,
            due real not null,
            started real,
            ended real,
            attempts integer not null default 0,
            failures integer not null default 0,
            losses integer not null default 0,
            cancelling integer not null default 0,
            unique_name text,
            occurrence integer,
            failed_run integer,
            worker text,
            seq integer,
            size integer not null default 0,
            options text,
            error blob,
            payload blob not null,
            result blob
        );
        insert into new_runs
        select id, job, state,
               iif(state = 'blocked', case hold when 0 then 'gate' when 1 then 'job' when 2 then 'earlier_occurrence'
                                                when 3 then 'run_under_old_key' end, null),
               iif(state = 'blocked' and hold = 0, 'key:' || key, null),
               key, priority, line, created, due, started, ended, attempts, failures, losses, cancelling, unique_name,
               occurrence, parent, worker, seq, size,
               case has_own_key when 1 then json_object('key', key) when 0 then '{}' end, error, payload, result
        from runs;
        drop table runs;
        alter table new_runs rename to runs;
        create index runs_by_state on runs(state, job);
        create index runs_due on runs(due) where state = 'scheduled';
        create index runs_ready on runs(job, priority desc, line) where state = 'ready';
        create index runs_due_by_key on runs(key, due) where state = 'scheduled' and key is not null;
        create index runs_at_gate on runs(gate, line) where gate is not null;
        create index runs_by_key on runs(key) where key is not null;
        create index runs_named on runs(unique_name) where unique_name is not null and ended is null;
        create index runs_ended on runs(state = 'failed', ended) where ended is not null
        """,
    ),
    Migration(
        4,
        """
        alter table attempts add column worker text;
        alter table runs add column limit_gate text;
        alter table runs add column expires real;
        create index runs_holding_limit on runs(limit_gate, state)
        where limit_gate is not null and state in ('ready', 'running');
        create index runs_expiring on runs(expires)
        where expires is not null and state in ('scheduled', 'blocked', 'ready');

        -- The primary key makes the database refuse a second holder of a key.
        create table key_holders(gate text primary key, run integer not null) without rowid;
        insert into key_holders select gate, run from gate_holders;
        drop table gate_holders;
        alter table key_holders rename to gate_holders;

        -- A limit's gate has a row while runs wait there, or its last starts still count. No version has used the old.
        drop table gates;
        create table gates(name text primary key, state blob not null, forget_at real) without rowid;
        create index gates_by_time on gates(forget_at);
        create table wakeups(at real not null, gate text not null, primary key (at, gate)) without rowid;

        create table reserved_names(name text primary key, run integer not null, job text not null,
                                    until real not null) without rowid;
        create index reserved_names_by_time on reserved_names(until)
        """,
    ),
    Migration(
        5,
        """
        alter table runs add column parent integer;
        alter table runs add column steps integer not null default 0;
        alter table runs add column resumes integer not null default 0;
        create index runs_by_parent on runs(parent, (case when ended is null then 1 else 0 end))
        where parent is not null;
        drop index runs_ended;
        create index runs_ended
        on runs((case when parent is not null then 2 when state = 'failed' then 1 else 0 end), ended)
        where ended is not null;

        create table steps(
            run integer not null, name text not null, number integer not null, position integer not null,
            kind text not null, started real not null, ended real, until real, is_awaited integer not null,
            messages text, message text, first_child integer not null, last_child integer not null,
            children integer not null, failed text, steps_at_end integer, result blob
        );
        create unique index steps_by_name on steps(run, name, number);
        create index steps_open on steps(run) where ended is null;
        create table messages(id integer primary key, run integer not null, name text not null, sent real not null,
                              value blob not null);
        create index messages_by_run on messages(run, name);
        create table cascades(run integer primary key, action text not null, after integer not null)
        """,
    ),
    Migration(
        6,
        """
        alter table runs add column cause integer;
        alter table runs add column failed_at real;
        create index runs_by_cause on runs(cause, (case when ended is null then 1 else 0 end)) where cause is not null;
        create index runs_by_failure on runs(cause, failed_at) where cause is not null;
        create index runs_by_name on runs(unique_name) where unique_name is not null;
        alter table attempts add column output_end integer;
        create index attempts_ended on attempts(ended);
        drop index runs_ended;
        create index runs_ended on runs((
            case when state = 'failed' then 1 else 0 end
            + case when state = 'cancelled' and (started is null or seq is null) then 4
                   when key is null then 0 else 2 end
            + case when parent is null then 0 else 8 end), ended)
        where ended is not null;

        create table causes(cause integer primary key, job text not null, failed integer not null,
                            retrying integer not null, latest real not null, earliest real not null);
        -- SQL cannot read an error, so the scheduler gives the runs below this id their causes, a few at a time.
        create table backfill(before_id integer not null);
        insert into backfill select coalesce(max(id) + 1, 0) from runs;

        create table periods(
            series text not null, step integer not null, start integer not null, forget_at real not null,
            succeeded integer not null, unsuccessful integer not null, lateness_sum_s real not null,
            lateness_max_s real not null, failed integer not null, cancelled integer not null,
            duration_sum_s real not null,
            primary key (series, step, start)
        ) without rowid;
        create index periods_by_time on periods(forget_at);
        create table uptimes(name text primary key, since real not null, until real not null) without rowid;
        create table workers(id text primary key, pid integer not null, pool text not null, node text not null,
                             seen real not null) without rowid
        """,
    ),
]


def usable_version(db: sqlite3.Connection, where: str, migrations: Sequence[Migration] = MIGRATIONS) -> int:
    version: int = db.execute("pragma user_version").fetchone()[0]
    if version > len(migrations):
        meta = dict(db.execute("select name, value from meta"))
        # Only the migration that made this version can vouch for older readers.
        if meta["migrated_to"] != version or meta["oldest_reader"] > len(migrations):
            raise Refused(
                f"{where} was written by a newer Rota (schema version {version}; this one knows "
                f"{len(migrations)}). Upgrade Rota, or restore a backup"
            )
    return version


def migrate(db: sqlite3.Connection, where: str, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    version = usable_version(db, where, migrations)
    for number, migration in enumerate(migrations[version:], version + 1):
        db.executescript(
            f"""
            begin immediate;
            {migration.script};
            update meta set value = {migration.oldest_reader} where name = 'oldest_reader';
            update meta set value = {number} where name = 'migrated_to';
            pragma application_id = {APPLICATION_ID};
            pragma user_version = {number};
            commit;
            """
        )
