"""The worker's side of its journal. It maps the file, so that noting a start or an end costs no write."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Collection
from fcntl import LOCK_EX, LOCK_UN, flock
from pathlib import Path

import msgspec

from rota_protocol.journal import layout
from rota_protocol.journal.layout import (
    BEGAN,
    DEADLINE,
    KILL_AFTER,
    LANES,
    LOG,
    LOG_BYTES,
    LOG_START,
    ONE_OUTCOME,
    OTHER_LOG_START,
    OTHER_START,
    REVOKED,
    SEQ,
    START_BY,
    STARTED,
)
from rota_protocol.messages.work import Outcome, Stop
from rota_protocol.system import processes

_LOG_BYTES_MASK = ONE_OUTCOME - 1
_encode = msgspec.msgpack.Encoder().encode


class JournalWriter:
    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_RDWR)
        try:
            shape = layout.read_layout(self._fd)
            self._log_offset = shape.log_offset
            self._map = mmap.mmap(self._fd, self._log_offset + LOG_BYTES)
        except BaseException:
            os.close(self._fd)
            raise
        self._lane_starts = [shape.lane_start(lane) for lane in range(shape.lanes)]
        self._words = memoryview(self._map).cast("Q")
        self._floats = memoryview(self._map).cast("d")
        self._log = memoryview(self._map)[self._log_offset :]

    def fileno(self) -> int:
        return self._fd

    def close(self) -> None:
        self._words.release()
        self._floats.release()
        self._log.release()
        self._map.close()
        os.close(self._fd)

    def begin(
        self,
        seq: int,
        lane: int,
        now: float,
        timeout: float = math.inf,
        kill_after: float = 0.0,
        previous: Outcome | None = None,
        start_by: float = math.inf,
    ) -> bool:
        """Starts the run, unless it was revoked first, is too late, or its node's lease is running out.

        In every case it first finishes the lane's `previous` run, as `finish` does, under the same lock.
        """
        words, floats, base = self._words, self._floats, self._lane_starts[lane]
        flock(self._fd, LOCK_EX)
        try:
            if previous is not None:
                self._append(previous, base)
            if seq <= words[REVOKED] or seq <= words[STARTED] or 0.0 < floats[START_BY] < now:
                return False
            if now > start_by:
                words[REVOKED] = seq
                return False
            if words[LANES] != len(self._lane_starts):
                return False  # a job has overwritten the journal, which no longer shows what was revoked
            floats[base + BEGAN] = now
            floats[base + DEADLINE] = now + timeout
            floats[base + KILL_AFTER] = kill_after
            words[base + SEQ] = seq
            words[STARTED] = seq
            return True
        finally:
            flock(self._fd, LOCK_UN)

    def finish(self, outcome: Outcome, lane: int) -> None:
        """Raises OSError, having changed nothing, if a large outcome finds the disk full."""
        flock(self._fd, LOCK_EX)
        try:
            self._append(outcome, self._lane_starts[lane])
        finally:
            flock(self._fd, LOCK_UN)

    def _append(self, outcome: Outcome, lane_start: int) -> None:
        words, record = self._words, _encode(outcome)
        log, size = words[LOG], len(record)
        position = words[LOG_START if log < OTHER_START else OTHER_LOG_START] + (log & _LOG_BYTES_MASK)
        if position + size <= LOG_BYTES:
            self._log[position : position + size] = record
        else:
            self._write_log(record, position)
        words[LOG] = log + ONE_OUTCOME + size
        words[lane_start + SEQ] = 0

    def forget(self, below: int, but: Collection[int]) -> None:
        """Drops the outcomes that the scheduler has committed."""
        words = self._words
        start, used, count = layout.log_extent(words)
        kept: list[Outcome] = []
        if but or words[STARTED] >= below:
            data = os.pread(self._fd, used, self._log_offset + start)
            kept = [one for one in layout.decode_log(data, count) if one.seq >= below or one.seq in but]
        if len(kept) == count:
            return
        # The copy overlaps no outcome and one store switches to it, so a kill leaves one log or the other whole.
        records = b"".join(map(_encode, kept))
        new_start = 0 if len(records) <= start else start + used
        try:
            if records:
                self._write_log(records, new_start)
        except OSError:
            return  # on a full disk the committed outcomes stay until the next dispatch
        other = 1 - words[LOG] // OTHER_START
        flock(self._fd, LOCK_EX)
        words[LOG_START + other] = new_start
        words[LOG] = other * OTHER_START + len(kept) * ONE_OUTCOME + len(records)
        flock(self._fd, LOCK_UN)
        if start + used > LOG_BYTES >= new_start + len(records):
            os.ftruncate(self._fd, len(self._map))

    def _write_log(self, data: bytes, position: int) -> None:
        """Unlike a store into the map, this can extend the file."""
        if os.pwrite(self._fd, data, self._log_offset + position) < len(data):
            raise OSError("the disk is full")

    def set_progress(self, seq: int, lane: int, done: float, total: float | None) -> None:
        base = self._lane_starts[lane]
        if self._words[base + SEQ] == seq:
            self._floats[base + layout.DONE] = done
            self._floats[base + layout.TOTAL] = -1.0 if total is None else total
            self._words[base + layout.PROGRESS_SEQ] = seq

    def stop_asked(self, seq: int, lane: int) -> Stop:
        """A request names its run, so one that comes late cannot hit the next."""
        base = self._lane_starts[lane]
        is_asked = self._words[base + layout.STOP_SEQ] == seq
        return Stop(self._words[base + layout.STOP]) if is_asked else Stop.NONE

    def wind_up_asked(self, seq: int, lane: int) -> bool:
        return self._words[self._lane_starts[lane] + layout.WIND_UP_SEQ] == seq

    def count_pipe_read(self) -> None:
        """Shows the supervisor that a full output pipe is being emptied."""
        self._words[layout.PIPE_READS] += 1

    def ask_recycling(self) -> None:
        self._words[layout.NEEDS_RECYCLING] = 1

    def set_program(self, pid: int) -> None:
        """Records the process, so that it can be found and ended if the rest of its node is killed."""
        self._words[layout.CHILD_TICKS] = processes.start_ticks(pid) or 0
        self._words[layout.CHILD_PID] = pid

    @property
    def horizon(self) -> int:
        return max(self._words[REVOKED], self._words[STARTED])

    @property
    def needs_recycling(self) -> bool:
        return self._words[layout.NEEDS_RECYCLING] == 1

    @property
    def draining(self) -> bool:
        return self._words[layout.DRAINING] == 1
