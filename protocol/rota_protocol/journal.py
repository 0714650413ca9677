"""A worker's journal: a small shared file that says which runs it has started and how they ended.

It is what makes batches safe. Starting a run and revoking it race under one lock, so the scheduler can take
back the unstarted rest of a batch, and read the finished part, while a job holds the worker's GIL. It outlives
the worker and the scheduler, so after a kill only the run that was executing is in doubt. It is never synced,
and is therefore trusted only within the boot that wrote it.

The file is a header of 8-byte words, a lane of words for each run that may execute at once, and a log of
outcomes. A word is written in one store, and in an order that leaves the file true if the writer dies.
"""

from __future__ import annotations

import mmap
import os
import time
from collections.abc import Collection
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock
from pathlib import Path
from typing import NamedTuple

import msgspec

from rota_protocol import processes
from rota_protocol.work import Outcome, Stop

_FORMAT = 1
_LOG_BYTES = 128 * 1024

_VERSION, _BOOT, _LANES, _PID, _TICKS, _CHILD_PID, _CHILD_TICKS = range(7)
_REVOKED, _STARTED, _LOG, _WORN, _DRAINING, _PIPE_READS = range(7, 13)
_START_BY, _EXCLUSIVE, _HEADER_WORDS = range(13, 16)
_SEQ, _BEGAN, _PROGRESS_SEQ, _DONE, _TOTAL = range(5)
_STOP_SEQ, _STOP, _STOP_AT, _WIND_UP_SEQ, _LANE_WORDS = range(5, 10)

_encode = msgspec.msgpack.Encoder().encode
_decode_log = msgspec.msgpack.Decoder(list[Outcome]).decode


class Executing(NamedTuple):
    lane: int
    started: float
    stop: Stop
    asked_at: float
    progress: tuple[float, float | None] | None


class Reading(NamedTuple):
    """A seq up to `horizon` that is neither executing nor finished has not started, and never will."""

    horizon: int
    executing: dict[int, Executing]
    outcomes: list[Outcome]


class Journal:
    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_RDWR)
        try:
            header = memoryview(os.pread(self._fd, _HEADER_WORDS * 8, 0).ljust(_HEADER_WORDS * 8)).cast("Q")
            if header[_VERSION] != _FORMAT or header[_BOOT] != processes.boot_id():
                raise FileNotFoundError(f"{path} was not written in this boot")
            self.lanes = header[_LANES]
            self._log_start = _log_start(self.lanes)
            self._map = mmap.mmap(self._fd, self._log_start + _LOG_BYTES)
        except BaseException:
            os.close(self._fd)
            raise
        self._words = memoryview(self._map).cast("Q")
        self._floats = memoryview(self._map).cast("d")

    @classmethod
    def create(cls, path: Path, lanes: int) -> Journal:
        # Writing every byte reserves the blocks: a store into a hole of a full disk would be a SIGBUS.
        content = bytearray(_log_start(lanes) + _LOG_BYTES)
        words = memoryview(content).cast("Q")
        words[_VERSION], words[_BOOT], words[_LANES] = _FORMAT, processes.boot_id(), lanes
        try:
            path.write_bytes(content)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return cls(path)

    @classmethod
    def find(cls, path: Path) -> Journal | None:
        try:
            return cls(path)
        except FileNotFoundError:
            return None

    def close(self) -> None:
        self._words.release()
        self._floats.release()
        self._map.close()
        os.close(self._fd)

    # The worker's side

    def begin(self, seq: int, lane: int, now: float) -> bool:
        """Starts the run, unless it was revoked first or its node's lease is running out."""
        words, base = self._words, _HEADER_WORDS + lane * _LANE_WORDS
        flock(self._fd, LOCK_EX)
        allowed = seq > words[_REVOKED] and seq > words[_STARTED] and not 0 < self._floats[_START_BY] < now
        if allowed:
            self._floats[base + _BEGAN] = now
            words[base + _SEQ] = seq
            words[_STARTED] = seq
        flock(self._fd, LOCK_UN)
        return allowed

    def finish(self, outcome: Outcome, lane: int) -> None:
        """Raises OSError, having changed nothing, if a large outcome finds the disk full."""
        flock(self._fd, LOCK_EX)
        try:
            self._append(_encode(outcome))
            self._words[_HEADER_WORDS + lane * _LANE_WORDS + _SEQ] = 0
        finally:
            flock(self._fd, LOCK_UN)

    def forget(self, below: int, but: Collection[int]) -> None:
        """Drops the outcomes that the scheduler has committed."""
        flock(self._fd, LOCK_EX)
        try:
            all_committed = not but and self._words[_STARTED] < below
            kept = [] if all_committed else [o for o in self._outcomes() if o.seq >= below or o.seq in but]
            count, used = divmod(self._words[_LOG], 2**40)
            if len(kept) == count:
                return
            self._words[_LOG] = 0
            for outcome in kept:
                self._append(_encode(outcome))
            if used > _LOG_BYTES and not kept:
                os.ftruncate(self._fd, len(self._map))
        finally:
            flock(self._fd, LOCK_UN)

    def _append(self, record: bytes) -> None:
        log = self._words[_LOG]
        start = self._log_start + log % 2**40
        if start + len(record) <= len(self._map):
            self._map[start : start + len(record)] = record
        elif os.pwrite(self._fd, record, start) < len(record):
            raise OSError("the disk is full")
        self._words[_LOG] = log + 2**40 + len(record)

    def set_progress(self, seq: int, lane: int, done: float, total: float | None) -> None:
        base = _HEADER_WORDS + lane * _LANE_WORDS
        if self._words[base + _SEQ] == seq:
            self._floats[base + _DONE] = done
            self._floats[base + _TOTAL] = -1.0 if total is None else total
            self._words[base + _PROGRESS_SEQ] = seq

    def stop_asked(self, seq: int, lane: int) -> Stop:
        """A request names its run, so one that comes late cannot hit the next."""
        base = _HEADER_WORDS + lane * _LANE_WORDS
        return Stop(self._words[base + _STOP]) if self._words[base + _STOP_SEQ] == seq else Stop.NONE

    def wind_up_asked(self, seq: int, lane: int) -> bool:
        return self._words[_HEADER_WORDS + lane * _LANE_WORDS + _WIND_UP_SEQ] == seq

    def count_pipe_read(self) -> None:
        """Shows the supervisor that a full output pipe is being emptied."""
        self._words[_PIPE_READS] += 1

    def set_worn(self) -> None:
        self._words[_WORN] = 1

    def set_process(self, pid: int, is_program: bool = False) -> None:
        """Records who to end, should the whole node be killed."""
        at = _CHILD_PID if is_program else _PID
        self._words[at + 1] = processes.start_ticks(pid) or 0
        self._words[at] = pid

    # The scheduler's side

    def read(self, revoke_through: int = 0) -> Reading:
        """Never waits for long: a worker frozen inside the lock shows only what it is executing."""
        for _ in range(20):
            try:
                flock(self._fd, LOCK_EX | LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.00002)
        else:
            return Reading(0, self.executing(), [])
        try:
            words = self._words
            if revoke_through > words[_REVOKED]:
                words[_REVOKED] = revoke_through
            return Reading(self.horizon, self.executing(), self._outcomes())
        finally:
            flock(self._fd, LOCK_UN)

    def executing(self) -> dict[int, Executing]:
        words, floats, found = self._words, self._floats, {}
        for lane in range(self.lanes):
            base = _HEADER_WORDS + lane * _LANE_WORDS
            if seq := words[base + _SEQ]:
                total = floats[base + _TOTAL]
                progress = (floats[base + _DONE], None if total < 0 else total)
                found[seq] = Executing(
                    lane,
                    floats[base + _BEGAN],
                    self.stop_asked(seq, lane),
                    floats[base + _STOP_AT],
                    progress if words[base + _PROGRESS_SEQ] == seq else None,
                )
        return found

    def _outcomes(self) -> list[Outcome]:
        count, used = divmod(self._words[_LOG], 2**40)
        start = self._log_start
        log = self._map[start : start + used] if used <= _LOG_BYTES else os.pread(self._fd, used, start)
        return _decode_log(b"\xdd" + count.to_bytes(4) + log)  # msgpack's header of an array

    def ask_stop(self, seq: int, lane: int, why: Stop, now: float) -> None:
        base = _HEADER_WORDS + lane * _LANE_WORDS
        self._words[base + _STOP] = why
        self._floats[base + _STOP_AT] = now
        self._words[base + _STOP_SEQ] = seq

    def ask_wind_up(self, seq: int, lane: int) -> None:
        self._words[_HEADER_WORDS + lane * _LANE_WORDS + _WIND_UP_SEQ] = seq

    def note_lease(self, start_by: float, exclusive_through: int) -> None:
        """Comes before each dispatch in a cluster. The seq is that of the last run that holds a key or a limit."""
        self._floats[_START_BY] = start_by
        self._words[_EXCLUSIVE] = max(self._words[_EXCLUSIVE], exclusive_through)

    def exclusive(self) -> dict[int, Executing]:
        """The attempts that must not outlast the lease, and any older ones beside them."""
        return {seq: one for seq, one in self.executing().items() if seq <= self._words[_EXCLUSIVE]}

    def set_draining(self) -> None:
        self._words[_DRAINING] = 1

    @property
    def horizon(self) -> int:
        return max(self._words[_REVOKED], self._words[_STARTED])

    @property
    def worn(self) -> bool:
        return self._words[_WORN] == 1

    @property
    def pipe_reads(self) -> int:
        return self._words[_PIPE_READS]

    @property
    def draining(self) -> bool:
        return self._words[_DRAINING] == 1

    def recorded_processes(self) -> list[tuple[int, int]]:
        """Pid and start ticks of the worker and of its latest program."""
        return [(self._words[at], self._words[at + 1]) for at in (_PID, _CHILD_PID) if self._words[at]]


def _log_start(lanes: int) -> int:
    return (_HEADER_WORDS + lanes * _LANE_WORDS) * 8
