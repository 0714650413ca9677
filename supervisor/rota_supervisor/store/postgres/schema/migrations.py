"""The PostgreSQL schema, as the migrations that make it."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Sequence
from importlib import resources

import psycopg
from psycopg import sql

from rota_protocol.errors import Refused
from rota_supervisor.store.interface import Migration
from rota_supervisor.store.postgres import submit_terms
from rota_supervisor.store.postgres.session import Lock, Session

log = logging.getLogger("rota.scheduler")


def _scripts(*names: str) -> str:
    return "\n".join(resources.files(__package__).joinpath(name).read_text() for name in names)


MIGRATIONS = [
    Migration(1, _scripts("1_tables.sql", "1_submit.sql")),
    Migration(1, _scripts("2_keys_and_ids.sql")),
    Migration(3, _scripts("3_gates.sql", "3_submit.sql")),
    Migration(4, _scripts("4_limits.sql", "4_submit.sql", "4_requests.sql", "4_attempts.sql")),
    Migration(5, _scripts("5_workflows.sql")),
    Migration(6, _scripts("6_reports.sql")),
]
_TIMEOUT_S = 30.0

# Before version 3 the table had no `schema_version`, so the column is read in a way that allows for its absence.
_OLDER_NODES = """
    select name, pid from nodes
    where id <> %s and status <> 'inactive' and expires > clock_timestamp()
      and coalesce((to_jsonb(nodes) ->> 'schema_version')::integer, 0) < %s
    order by name
"""


def migrate(db: Session, migrations: Sequence[Migration] = MIGRATIONS, own_node: str = "") -> bool:
    """Part of the caller's transaction. Returns whether the store is new."""
    encoding = db.value("show server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise Refused(f"the database of {db.location} has the encoding {encoding}; Rota needs UTF8")
    db.script(f"select {db.own_lock(Lock.MIGRATION)}")
    # Read from the catalog itself: a cached lookup might not show what another node has just committed.
    tables = db.column("select tablename from pg_tables where schemaname = %s", [db.schema])
    version = oldest_reader = 0
    if {"meta", "runs", "declarations"} <= set(tables):
        version, oldest_reader = db.row("select version, oldest_reader from meta")
    elif tables:
        raise Refused(f"{db.location} holds tables that are not Rota's; set `schema` to another name")
    elif not db.value("select exists (select from pg_namespace where nspname = %s)", [db.schema]):
        db.execute(sql.SQL("create schema {}").format(sql.Identifier(db.schema)))
    _refuse_newer(db, version, oldest_reader, len(migrations))
    for number, migration in enumerate(migrations[version:], version + 1):
        if version and migration.oldest_reader > version:
            _refuse_while_older_nodes_live(db, migration.oldest_reader, own_node)
        if version:
            log.info("migrating the store %s to schema version %d", db.location, number)
        db.script(migration.script)
        db.execute("update meta set version = %s, oldest_reader = %s", [number, migration.oldest_reader])
    if version < len(migrations):
        submit_terms.rewrite(db)
    return version == 0


def _refuse_while_older_nodes_live(db: Session, oldest_reader: int, own_node: str) -> None:
    """The lock keeps a node from renewing its lease or joining until the migration is over."""
    db.script("lock table nodes in share row exclusive mode")
    if older := db.rows(_OLDER_NODES, [own_node, oldest_reader]):
        names = ", ".join(f"{name} (pid {pid})" for name, pid in older)
        raise Refused(
            f"{db.location} needs a migration that older nodes cannot work with, and these are alive: {names}. "
            "Nothing was changed; stop them, or if one was killed wait for its lease to run out, and start again"
        )


def check_database(url: str, schema: str) -> None:
    with contextlib.suppress(psycopg.Error), contextlib.closing(Session(url, schema, _TIMEOUT_S)) as db:
        db.connect()
        version, oldest_reader = db.begin(_TIMEOUT_S, "select version, oldest_reader from meta").fetchall()[0]
        _refuse_newer(db, version, oldest_reader, len(MIGRATIONS))


def _refuse_newer(db: Session, version: int, oldest_reader: int, known: int) -> None:
    if oldest_reader > known:
        raise Refused(
            f"{db.location} was written by a newer Rota (schema version {version}; this one knows "
            f"{known}). Upgrade Rota on this node"
        )
