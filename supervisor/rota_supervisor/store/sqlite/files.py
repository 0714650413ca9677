"""Creating, opening and copying the database file, and keeping room on its disk.

While SQLite has the file open nothing else may: closing another descriptor of it would drop this process's locks.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

from rota_protocol.errors import Refused
from rota_protocol.home import Home
from rota_supervisor.store.sqlite.schema import APPLICATION_ID, migrate

_RESERVE_BYTES = 6 * 2**20
_HEADROOM_BYTES = 2**20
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
        _set_aside_foreign_log(path)
        db = sqlite3.connect(path, isolation_level=None, timeout=0.05, cached_statements=256)
        if db.execute("pragma application_id").fetchone()[0] != APPLICATION_ID:
            raise Refused(f"the store {path} is damaged: it is not one of Rota's. {advice}")
        # Both ends of each table: a full check would make a start take as long as the store is large.
        for (table,) in db.execute(_TABLES_WITH_ROWID).fetchall():
            db.execute(f'select (select min(rowid) from "{table}"), (select max(rowid) from "{table}")')
        migrate(db, f"the store {path}")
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


def _set_aside_foreign_log(path: Path) -> None:
    """A backup that was copied over a store has that store's write-ahead log beside it, and SQLite would apply it."""
    log = Path(f"{path}-wal")
    if log.exists():
        with path.open("rb") as file:
            has_no_log = os.pread(file.fileno(), 1, _MODE_OFFSET) == b"\x01"
        if has_no_log:
            log.replace(f"{path}-wal.replaced")


def _create(path: Path) -> None:
    """Whole or not at all, so that a file without a schema is known to be damaged."""
    draft = path.with_suffix(".new")
    for leftover in path.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db:
        migrate(db, str(draft))
    draft.chmod(0o600)
    _publish(draft, path)


def back_up(store: Path, target: Path) -> None:
    """Copies a store, live or not, as it stood at one moment."""
    if not store.exists():
        raise Refused(f"there is no store at {store}")
    if target.is_dir() or (target.resolve().parent == store.parent and target.name.startswith(store.name)):
        raise Refused(f"{target} is a folder, or the store itself; name a new file")
    if store.stat().st_size == 0:
        raise Refused(f"the store {store} is damaged: the file is empty")
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.touch(mode=0o600)
        with (
            contextlib.closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True)) as source,
            contextlib.closing(sqlite3.connect(draft)) as copy,
        ):
            source.backup(copy)  # in one step: a stepped backup starts over at each write
            copy.execute("pragma journal_mode = delete")
            if (verdict := copy.execute("pragma quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict)
        _publish(draft, target)
    except (sqlite3.OperationalError, OSError) as error:
        raise Refused(f"cannot back up to {target}: {getattr(error, 'strerror', error)}") from None
    except sqlite3.DatabaseError as error:
        raise Refused(f"the store {store} is damaged: {error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _publish(draft: Path, path: Path) -> None:
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class Reserve:
    """Room set aside for a full disk, on which SQLite could otherwise neither record outcomes nor prune."""

    def __init__(self, folder: Path) -> None:
        self._path, self._store = folder / "reserve", Home(folder).store

    def release(self) -> None:
        self._path.unlink(missing_ok=True)

    def secure(self) -> bool:
        """Whether there is room for new runs."""
        if self._path.exists():
            return True
        try:
            if (lacking := _RESERVE_BYTES + _HEADROOM_BYTES - shutil.disk_usage(self._path.parent).free) > 0:
                return self._unused_bytes() >= lacking
            with self._path.open("wb") as file:
                for _ in range(_RESERVE_BYTES // 2**16):
                    file.write(os.urandom(2**16))  # zeros take no room where files are compressed
        except OSError:
            self.release()
            return False
        return True

    def _unused_bytes(self) -> int:
        """Pruning frees pages inside the file and gives the disk nothing back, so those count as room."""
        try:
            with contextlib.closing(sqlite3.connect(f"{self._store.as_uri()}?mode=ro", 0, uri=True)) as db:
                query = "select freelist_count * page_size from pragma_freelist_count, pragma_page_size"
                return int(db.execute(query).fetchone()[0])
        except sqlite3.Error:
            return 0
