"""The room on the store's disk.

The file never shrinks: pruning only frees pages inside it, which later writes use. But journals, running jobs'
output and the write-ahead log need the disk itself, so the file stops growing while some of it is still free.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

from rota_protocol.system.home import Home
from rota_supervisor.store.interface import Room

_RESERVE_BYTES = 6 * 2**20
_HEADROOM_BYTES = 2**20
# History leaves this much of the disk free, or a third of what the store could have if that is less.
_FREE_OF_HISTORY_BYTES = 64 * 2**20
_FREE_OF_RUNS_BYTES = 4 * 2**20
_FULL_BELOW_BYTES = 64 * 1024


class Disk:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db = db
        self._path = path
        self._reserve = Home(path.parent).reserve
        self.is_full = False

    def measure(self) -> Room | None:
        """None if the store's file has gone."""
        query = "select page_count * page_size, freelist_count * page_size "
        size, unused = self._db.execute(
            query + "from pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()
        try:
            on_disk = shutil.disk_usage(self._path.parent).free
            log_size = self._log_size()
            # Pages that are so far only in the write-ahead log will take their room in the file too.
            free = on_disk - max(0, size - self._path.stat().st_size)
        except OSError:
            return None
        kept_free = min(_FREE_OF_HISTORY_BYTES, (free + size) // 3)
        for_runs = unused + max(0, free - min(kept_free, _FREE_OF_RUNS_BYTES))
        self.is_full = for_runs < _FULL_BELOW_BYTES or not self._secure_reserve(on_disk, unused)
        return Room(unused + max(0, free - kept_free), for_runs, on_disk + log_size)

    def note_full(self) -> None:
        """Without the reserve SQLite could neither record outcomes nor prune."""
        self._reserve.unlink(missing_ok=True)
        self.is_full = True

    def _log_size(self) -> int:
        with contextlib.suppress(FileNotFoundError):
            return Path(f"{self._path}-wal").stat().st_size
        return 0

    def _secure_reserve(self, on_disk: int, unused: int) -> bool:
        """Whether there is room for new runs."""
        if on_disk < _FULL_BELOW_BYTES:
            self.note_full()
            return False
        if self._reserve.exists():
            return True
        if (lacking := _RESERVE_BYTES + _HEADROOM_BYTES - on_disk) > 0:
            return unused >= lacking
        try:
            with self._reserve.open("wb") as file:
                for _ in range(_RESERVE_BYTES // 2**16):
                    file.write(os.urandom(2**16))  # zeros take no room where files are compressed
        except OSError:
            self.note_full()
            return False
        return True
