"""Creating and opening the database file.

While SQLite has the file open nothing else may: closing another descriptor of it would drop this process's locks.
"""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import sqlite3
import time
from pathlib import Path

from rota_protocol.errors import Refused
from rota_supervisor.store.sqlite.file.schema import APPLICATION_ID, MIGRATIONS, migrate, usable_version

log = logging.getLogger("rota.scheduler")

# In sizes of the store: a migration may copy the runs into the write-ahead log, and from there into the file.
_ROOM_TO_MIGRATE = 3
_ROOM_TO_RUN_BYTES = 8 * 2**20
_MODE_OFFSET = 18
_TABLES_WITH_ROWID = "select name from sqlite_master where type = 'table' and sql not like '%without rowid%'"


def open_database(path: Path | None) -> sqlite3.Connection:
    """With no path, the database is in memory."""
    if path is None:
        db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        migrate(db, "memory")
        return db
    advice = "It was left as it is. Restore a backup, or move it away to start with an empty store"
    try:
        if not path.exists():
            if Path(f"{path}-wal").exists():
                raise Refused(
                    f"the store {path} is damaged: it is missing, but its -wal file is there. {advice}"
                )
            _create(path)
        # SQLite would take an emptied file for a new database, and delete its write-ahead log.
        if path.stat().st_size == 0:
            raise Refused(f"the store {path} is damaged: the file is empty. {advice}")
        was_restored = is_restored(path)
        db = sqlite3.connect(path, isolation_level=None, timeout=0.05, cached_statements=256)
        if db.execute("pragma application_id").fetchone()[0] != APPLICATION_ID:
            raise Refused(f"the store {path} is damaged: it is not one of Rota's. {advice}")
        # Both ends of each table: a full check would make a start take as long as the store is large.
        for (table,) in db.execute(_TABLES_WITH_ROWID).fetchall():
            db.execute(f'select (select min(rowid) from "{table}"), (select max(rowid) from "{table}")')
        _upgrade(db, path)
        if was_restored:
            # It has forgotten the ids that were handed out since. No store hands out more than one a microsecond.
            db.execute(
                "update meta set value = max(value, ?) where name = 'last_id'", (time.time_ns() // 1000,)
            )
        db.executescript(
            """
            pragma journal_mode = wal;
            pragma synchronous = full;
            pragma fullfsync = on;
            pragma secure_delete = off;
            pragma temp_store = memory;
            pragma cache_size = -8000;
            pragma journal_size_limit = 8388608;
            """
        )
    except sqlite3.OperationalError as error:
        raise Refused(f"cannot open the store {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise Refused(f"the store {path} is damaged: {error}. {advice}") from None
    return db


def _upgrade(db: sqlite3.Connection, path: Path) -> None:
    if (version := usable_version(db, f"the store {path}")) >= len(MIGRATIONS):
        return
    (size,) = db.execute("select page_count * page_size from pragma_page_count, pragma_page_size").fetchone()
    needed, free = _ROOM_TO_MIGRATE * size + _ROOM_TO_RUN_BYTES, shutil.disk_usage(path.parent).free
    if free < needed:
        raise Refused(
            f"the store {path} must be migrated, which needs {needed / 1e6:.0f} MB free, and its disk has "
            f"{free / 1e6:.0f} MB. Nothing was changed; make room, and start again"
        )
    log.info("migrating the store %s from schema version %d to %d", path, version, len(MIGRATIONS))
    migrate(db, f"the store {path}")
    db.execute("pragma wal_checkpoint(truncate)")  # the log now holds a whole copy of the runs


def is_restored(path: Path) -> bool:
    """A backup is the only store that is not in write-ahead mode. Ask before SQLite opens the file."""
    with path.open("rb") as file:
        is_backup = os.pread(file.fileno(), 1, _MODE_OFFSET) == b"\x01"
    # Copied over a store, it has that store's write-ahead log beside it, and SQLite would apply it.
    if is_backup and (log := Path(f"{path}-wal")).exists():
        log.replace(f"{path}-wal.replaced")
    return is_backup


def _create(path: Path) -> None:
    """Whole or not at all, so that a file without a schema is known to be damaged."""
    draft = path.with_suffix(".new")
    for leftover in path.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db:
        db.execute("pragma synchronous = off")
        migrate(db, str(draft))
        db.execute("pragma journal_mode = wal")
    draft.chmod(0o600)
    publish(draft, path)


def check_file(path: Path) -> None:
    with contextlib.suppress(sqlite3.Error), contextlib.closing(open_read_only(path)) as db:
        usable_version(db, f"the store {path}")


def open_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)


def publish(draft: Path, path: Path) -> None:
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
