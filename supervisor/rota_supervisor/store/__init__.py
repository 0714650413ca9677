"""Where runs and jobs are kept. `interface` is all that the core knows of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from rota_protocol import times
from rota_protocol.errors import Refused

if TYPE_CHECKING:
    from rota_protocol.home import Home
    from rota_supervisor.messages import Setup
    from rota_supervisor.store.interface import Store

# What `rota migrate` renames a SQLite store to.
MIGRATED_SUFFIX = ".migrated"


def open_store(home: Home, setup: Setup, pulse: Callable[[], None]) -> Store:
    """`pulse` is called during long operations, so that the supervisor does not take them for a hang."""
    config = setup.config
    if config.database:
        from rota_supervisor.store.postgres import membership
        from rota_supervisor.store.postgres.presence import Member
        from rota_supervisor.store.postgres.store import PostgresStore

        member = Member(membership.node_id(home), membership.node_name(home), setup.pid, config.lease)
        timezone = str(times.zone(config.timezone))
        return PostgresStore(config.database, config.schema, member, timezone, pulse, not setup.generation)

    from rota_supervisor.store.sqlite.store import SqliteStore

    migrated = home.store.with_suffix(MIGRATED_SUFFIX)
    if migrated.exists() and not home.store.exists():
        raise Refused(
            "this node's store was moved to PostgreSQL, but `database` is not set. Set it, or to start afresh "
            f"on SQLite delete {migrated}"
        )
    return SqliteStore(home.store, pulse)
