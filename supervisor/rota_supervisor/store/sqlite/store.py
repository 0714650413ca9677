"""The SQLite store: its transactions, and what a failure of one means."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TypeVar

from rota_protocol.system.home import is_still_at
from rota_supervisor.store.interface import (
    RECEIPT_LIFE_S,
    Progress,
    Receipt,
    Room,
    StoreBusy,
    StoreError,
    disk_full,
)
from rota_supervisor.store.sqlite import receipts
from rota_supervisor.store.sqlite.file.disk import Disk
from rota_supervisor.store.sqlite.file.opening import open_database
from rota_supervisor.store.sqlite.history import SqliteHistory
from rota_supervisor.store.sqlite.jobs import SqliteJobs
from rota_supervisor.store.sqlite.limits import SqliteLimits
from rota_supervisor.store.sqlite.queue import SqliteQueue
from rota_supervisor.store.sqlite.reports import SqliteReports
from rota_supervisor.store.sqlite.workflows import SqliteWorkflows
from rota_supervisor.store.summary import Summary

T = TypeVar("T")

_RECEIPT_SWEEP_S = 600.0
_STEPS_PER_BEAT = 1_000_000


class SqliteStore:
    """With no path it lives in memory, for the test kit."""

    def __init__(self, path: Path | None, progress: Progress | None = None) -> None:
        self.location = str(path or "memory")
        self.is_new = path is None or not path.exists()
        self.cluster = None
        self.gathers = False
        self.refusal: str | None = None
        self.summary = Summary()
        self._progress = progress
        self._db = self._on_disk(lambda: open_database(path))
        self._db.set_progress_handler(progress.beat if progress else None, _STEPS_PER_BEAT)
        self._opened = (path, path.stat()) if path else None
        self._disk = Disk(self._db, path) if path else None
        self._swept_at = 0.0
        self.queue = SqliteQueue(self._db, self.summary)
        self.limits = SqliteLimits(self._db, self.summary, self.queue.lines)
        self.history = SqliteHistory(self._db, self.summary)
        self.reports = SqliteReports(self._db, self.history.write_counts)
        self.workflows = SqliteWorkflows(self._db, self.summary)
        self.jobs = SqliteJobs(self._db)
        self.room()

    def begin(self, *, gathers: bool = False, may_stay_unused: bool = False) -> None:
        self._db.execute("begin")

    def commit(self) -> None:
        self.history.write_counts()
        self._on_disk(self._db.commit)

    def rollback(self) -> None:
        self.summary.reset()
        self.queue.lines.forget()
        with contextlib.suppress(sqlite3.Error):
            self._db.rollback()

    def explain(self, error: Exception) -> StoreError | None:
        # The subclasses that are left out report a mistake of ours, not of the disk.
        if type(error) not in (sqlite3.OperationalError, sqlite3.DatabaseError):
            return None
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return StoreBusy(f"another program has locked the store {self.location}")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return StoreError(f"the store {self.location} is damaged ({error}); restore a backup")
        if code == sqlite3.SQLITE_FULL and self._disk:
            self._disk.note_full()
            self.refusal = disk_full(self.location)
            return StoreError(self.refusal)
        return StoreError(f"the store {self.location} is failing: {error}")

    def receipts(self, channels: Collection[bytes]) -> dict[bytes, Receipt]:
        return receipts.read(self._db, channels)

    def save_receipts(self, new: Mapping[bytes, Receipt], now: float) -> None:
        receipts.save(self._db, new, now)

    def room(self) -> Room | None:
        room = self._disk.measure() if self._disk else None
        self._update_refusal()
        return room

    def tidy(self, now: float) -> None:
        self.queue.forget_reservations(now)
        # A client may be resending across a step of the clock, so an old-looking receipt gets one more round.
        if abs(now - self._swept_at) > _RECEIPT_SWEEP_S:
            self._db.execute(
                "delete from receipts where at < ?", (min(now, self._swept_at) - RECEIPT_LIFE_S,)
            )
            self._db.execute("delete from counts where runs = 0")
            self._swept_at = now

    def close(self) -> None:
        self._db.close()

    def _update_refusal(self) -> None:
        if self._opened and not is_still_at(*self._opened):
            self.refusal = f"the store {self.location} was deleted or replaced while the node was running"
        else:
            self.refusal = disk_full(self.location) if self._disk and self._disk.is_full else None

    def _on_disk(self, action: Callable[[], T]) -> T:
        if self._progress is None:
            return action()
        self._progress.waits_for_disk = True
        try:
            return action()
        finally:
            self._progress.waits_for_disk = False
