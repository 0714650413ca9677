"""Where runs and jobs are kept. `interface` is all that the core knows of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rota_protocol.errors import Refused
from rota_protocol.values import times

if TYPE_CHECKING:
    from rota_protocol.system.home import Home
    from rota_supervisor.config.settings import Config
    from rota_supervisor.messages import Setup
    from rota_supervisor.store.interface import Progress, Store

# What `rota migrate` renames a SQLite store to.
MIGRATED_SUFFIX = ".migrated"


def open_store(home: Home, setup: Setup, progress: Progress) -> Store:
    config = setup.config
    if config.database:
        from rota_supervisor.store.postgres.cluster import identity
        from rota_supervisor.store.postgres.cluster.heartbeat import Member
        from rota_supervisor.store.postgres.store import PostgresStore

        member = Member(identity.node_id(home), identity.node_name(home), setup.pid, config.lease)
        timezone = str(times.zone(config.timezone))
        # Running jobs and services must outlast an outage, and a service may be the database itself.
        must_open = not (setup.generation or config.services)
        return PostgresStore(config.database, config.schema, member, timezone, progress.beat, must_open)

    from rota_supervisor.store.sqlite.store import SqliteStore

    migrated = home.store.with_suffix(MIGRATED_SUFFIX)
    if migrated.exists() and not home.store.exists():
        raise Refused(
            "this node's store was moved to PostgreSQL, but `database` is not set. Set it, or to start afresh "
            f"on SQLite delete {migrated}"
        )
    return SqliteStore(home.store, progress)


def check_version(home: Home, config: Config) -> None:
    """Refuses a store that this Rota is too old for. It changes nothing, and passes one that it cannot reach."""
    if config.database:
        from rota_supervisor.store.postgres.schema.migrations import check_database

        check_database(config.database, config.schema)
    else:
        from rota_supervisor.store.sqlite.file.opening import check_file

        check_file(home.store)
