"""`log_output`: copying what runs print from their spools to the node's log.

A thread of the supervisor does it, at its own pace, so neither a job nor the node ever waits for the log. What the
log cannot take yet waits on disk, within a bound. All its state is in the spools' labels, and outlives a restart.
"""

from __future__ import annotations

import codecs
import contextlib
import logging
import os
import shutil
import stat
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rota_protocol.journal import logged_spools, spool
from rota_protocol.journal.logged_spools import Label
from rota_protocol.system import threads
from rota_protocol.system.home import Home
from rota_protocol.values.text import counted
from rota_supervisor import logs

LOGGER = "rota.output"
_PAUSE_S = 0.05
# A run gets this much of each round, so that one that floods delays no other.
_ROUND_BYTES = 2**18
_ROUND_LINES = 2000
# A longer line is logged in pieces.
LINE_BYTES = 2**14
# The most output of ended attempts that may wait for the log. Each spool counts as two blocks at least.
_BACKLOG_BYTES = 32 * 2**20
_LEAST_SPOOL_BYTES = 2**13
_MOST_NAMED_DROPS = 100
_CLOSE_TIMEOUT_S = 3.0
_PAUSE_TIMEOUT_S = 1.0


@dataclass
class _Followed:
    path: str
    label: Label
    size: int = 0
    has_ended: bool = False
    # When it last had more than a round takes. A slow log serves such spools last, and in turn.
    behind_at: float = 0.0


class OutputLog:
    def __init__(self, home: Home) -> None:
        self._folder = logged_spools.folder_of(home)
        self._followed: dict[str, _Followed] = {}
        # The bytes that were dropped and not reported yet, by job and run.
        self._dropped: Counter[tuple[str | None, int]] = Counter()
        self._working = threading.Lock()
        self._is_started = False
        self._closed = threading.Event()
        self._close_by: float | None = None

    def follow(self) -> None:
        """Starts the thread if the folder exists, which it does from the start of a worker with `log_output`."""
        if not self._is_started and self._folder.exists():
            self._is_started = True
            threads.start(self._copy_continually, logging.getLogger(LOGGER).error)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For an exec, which would otherwise fall between a line's logging and the note of it in its label."""
        has_lock = self._working.acquire(timeout=_PAUSE_TIMEOUT_S)
        try:
            yield
        finally:
            if has_lock:
                self._working.release()

    def close(self) -> None:
        """Call it once the workers have gone. Logs the rest, for a few seconds at most."""
        if self._is_started:
            self._close_by = time.monotonic() + _CLOSE_TIMEOUT_S
            self._closed.wait(_CLOSE_TIMEOUT_S + _PAUSE_TIMEOUT_S)

    def _copy_continually(self) -> None:
        while self._close_by is None:
            with self._working:
                self._copy_round()
            time.sleep(_PAUSE_S)
        self._copy_round()
        while self._followed and time.monotonic() < self._close_by:
            self._copy_round()
            time.sleep(0 if logs.has_room() else _PAUSE_S)
        for followed in list(self._followed.values()):
            self._drop(followed)
        self._report_drops()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._closed.set()

    def _copy_round(self) -> None:
        self._look()
        backlog_bytes = 0
        oldest_first = sorted(self._followed.values(), key=lambda followed: followed.label.created)
        for followed in sorted(oldest_first, key=lambda followed: followed.behind_at):
            if logs.has_room():
                self._copy(followed)
        for followed in reversed(oldest_first):
            if followed.has_ended and followed.path in self._followed:
                backlog_bytes += max(followed.size, _LEAST_SPOOL_BYTES)
                if backlog_bytes > _BACKLOG_BYTES:
                    self._drop(followed)
        if logs.has_room():
            self._report_drops()

    def _look(self) -> None:
        with contextlib.suppress(OSError):
            for name in os.listdir(self._folder):
                path = f"{self._folder}/{name}"
                if name.endswith(".out") and path not in self._followed:
                    self._followed[path] = _Followed(path, logged_spools.read_label(path) or Label(0))
        for followed in list(self._followed.values()):
            if not followed.has_ended:
                try:
                    status = os.lstat(followed.path)
                except OSError:
                    status = None
                if status and stat.S_ISREG(status.st_mode):
                    followed.size = status.st_size
                    followed.has_ended = status.st_nlink == 1 or self._close_by is not None
                else:  # a job can put anything in the file's place
                    self._remove(followed)

    def _copy(self, followed: _Followed) -> None:
        label = followed.label
        if not followed.has_ended and spool.is_read_through(followed.size, label.offset):
            return
        start, data, total, has_gap = spool.read_part(followed.path, label.offset, _ROUND_BYTES)
        is_last = followed.has_ended and start + len(data) >= total
        if start > label.offset:
            self._note_drop(label, start - label.offset)
            self._report_drops()
        lines, used = split_lines(data, is_last or has_gap)
        is_behind = len(data) == _ROUND_BYTES or len(lines) == _ROUND_LINES
        followed.behind_at = time.monotonic() if is_behind else 0.0
        if lines:
            _log(label, lines)
        if is_last and used == len(data):
            self._remove(followed)
        elif start + used > label.offset:
            label.offset = start + used
            with contextlib.suppress(OSError):
                logged_spools.write_label(followed.path, label)

    def _drop(self, followed: _Followed) -> None:
        total = spool.read_part(followed.path, 0, 0).total
        if total > followed.label.offset:
            self._note_drop(followed.label, total - followed.label.offset)
        self._remove(followed)

    def _remove(self, followed: _Followed) -> None:
        del self._followed[followed.path]
        for path in (followed.path, f"{followed.path}.label"):
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _note_drop(self, label: Label, size: int) -> None:
        is_named = len(self._dropped) < _MOST_NAMED_DROPS or (label.job, label.run) in self._dropped
        self._dropped[(label.job, label.run) if is_named else (None, 0)] += size

    def _report_drops(self) -> None:
        for (job, run), size in self._dropped.items():
            whose = f"run {run} of {job}" if job else "other runs and workers"
            text = (
                f"{counted(size, 'byte')} of the output of {whose} had to be dropped, as the log fell behind"
            )
            fields = {"run": run, "job": job} if job else {}
            logs.write_lines(LOGGER, logging.WARNING, "", [text], fields | {"dropped_bytes": size})
        self._dropped.clear()


def split_lines(data: bytes, is_last: bool) -> tuple[list[str], int]:
    """The whole lines at the start of the data, and how many bytes they take."""
    lines: list[str] = []
    used = 0
    while used < len(data) and len(lines) < _ROUND_LINES:
        if (end := data.find(b"\n", used, used + LINE_BYTES + 1)) >= 0:
            lines.append(data[used:end].removesuffix(b"\r").decode(errors="backslashreplace"))
            used = end + 1
        elif (is_long := len(data) - used > LINE_BYTES) or is_last:
            # The piece ends before a character that its end would cut.
            text, size = codecs.utf_8_decode(data[used : used + LINE_BYTES], "backslashreplace", not is_long)
            lines.append(text)
            used += size
        else:
            break
    return lines, used


def _log(label: Label, lines: list[str]) -> None:
    if label.job is None:
        logs.write_lines(LOGGER, logging.INFO, f"worker {label.pid}: ", lines, {"pid": label.pid})
    else:
        fields = {"pid": label.pid, "run": label.run, "job": label.job, "attempt": label.attempt}
        logs.write_lines(LOGGER, logging.INFO, f"run {label.run} of {label.job}: ", lines, fields)
