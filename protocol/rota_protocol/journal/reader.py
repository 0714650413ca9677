"""A worker's journal as the scheduler and the supervisor use it.

A job can overwrite or truncate its worker's journal. So this side never maps the file, where a read past its end
would be a SIGBUS, and nothing that it finds there raises: the journal only becomes `is_damaged`.
"""

from __future__ import annotations

import contextlib
import errno
import math
import os
import struct
import time
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock
from pathlib import Path

from rota_protocol.journal import layout
from rota_protocol.journal.contents import Executing, Reading
from rota_protocol.journal.layout import HEADER_WORDS, LANE_WORDS, WORD_BYTES, UnusableJournal
from rota_protocol.messages.work import Outcome, Stop
from rota_protocol.system import processes

_HEADER_BYTES = HEADER_WORDS * WORD_BYTES
_IDENTITY_BYTES = (layout.LANES + 1) * WORD_BYTES
_EMPTY_HEADER = memoryview(bytes(_HEADER_BYTES)).cast("Q")
_MOST_SEQ = 2**53
_STOPS = {stop.value: stop for stop in Stop}
# These errors mean that the reading process is out of resources, not that the file is damaged.
_OWN_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_WORD, _FLOAT = struct.Struct("Q"), struct.Struct("d")


class Journal:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._identity = os.pread(fd, _IDENTITY_BYTES, 0)
        try:
            self._layout, self.is_damaged = layout.read_layout(fd), False
        except UnusableJournal:
            self._layout, self.is_damaged = layout.Layout(0), True
        self._header_bytes = min(self._layout.header_words, HEADER_WORDS) * WORD_BYTES
        # What each lane held when it was last decoded. Of a worker's many lanes, few change between two reads.
        self._decoded: dict[int, tuple[bytes, bool, Executing]] = {}

    @classmethod
    def create(cls, path: Path, lanes: int) -> Journal:
        layout.create(path, lanes)
        return cls(os.open(path, os.O_RDWR))

    @classmethod
    def find(cls, path: Path) -> Journal | None:
        """None if it is missing, damaged, or of another boot."""
        with contextlib.ExitStack() as undo:
            try:
                undo.callback(os.close, fd := os.open(path, os.O_RDWR))
                journal = cls(fd)
            except OSError as error:
                if error.errno in _OWN_ERRORS:
                    raise
                return None
            if journal.is_damaged:
                return None
            undo.pop_all()
        return journal

    def fileno(self) -> int:
        return self._fd

    def close(self) -> None:
        os.close(self._fd)

    def read(self, revoke_through: int = 0) -> Reading:
        """Never waits for long. If a frozen worker holds the lock, the reading has only what is executing."""
        for _ in range(20):
            try:
                flock(self._fd, LOCK_EX | LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.00002)
        else:
            return Reading(0, self.executing(), [])
        try:
            header = self._header()
            if revoke_through > header[layout.REVOKED]:
                self._write(layout.REVOKED, revoke_through)
            reading = Reading(max(_horizon(header), revoke_through), self.executing(), self._outcomes(header))
        finally:
            flock(self._fd, LOCK_UN)
        return Reading(0, {}, []) if self.is_damaged else reading

    def executing(self) -> dict[int, Executing]:
        shape, data = self._layout, self._bytes(self._layout.log_offset)
        if data is None:
            return {}
        words, found = memoryview(data).cast("Q"), {}
        is_frozen = shape.header_words > layout.FROZEN_AT and words[layout.FROZEN_AT] > 0
        first, size = shape.header_words * WORD_BYTES, shape.lane_words * WORD_BYTES
        for lane, seq in enumerate(words[shape.header_words + layout.SEQ :: shape.lane_words]):
            if seq:
                start = first + lane * size
                own, known = data[start : start + size], self._decoded.get(lane)
                if known is None or known[0] != own or known[1] != is_frozen:
                    padded = memoryview(own.ljust(LANE_WORDS * WORD_BYTES, b"\0"))
                    if (attempt := _executing(lane, padded, is_frozen)) is None:
                        self.is_damaged = True
                        return {}
                    known = self._decoded[lane] = (own, is_frozen, attempt)
                found[seq] = known[2]
        return found

    def exclusive(self) -> dict[int, Executing]:
        """The attempts that must not outlast the lease, and any older ones beside them."""
        through = self._header()[layout.EXCLUSIVE]
        return {seq: one for seq, one in self.executing().items() if seq <= through}

    def ask_stop(self, seq: int, lane: int, why: Stop, now: float) -> None:
        base = self._layout.lane_start(lane)
        self._write(base + layout.STOP, int(why))
        self._write_float(base + layout.STOP_AT, now)
        self._write(base + layout.STOP_SEQ, seq)

    def ask_wind_up(self, seq: int, lane: int) -> None:
        self._write(self._layout.lane_start(lane) + layout.WIND_UP_SEQ, seq)

    def note_lease(self, start_by: float, exclusive_through: int) -> None:
        """Call it before each dispatch in a cluster. The seq is of the last run that holds a key or a limit."""
        self._write_float(layout.START_BY, start_by)
        if exclusive_through:
            self._write(layout.EXCLUSIVE, exclusive_through)

    def note_frozen(self, now: float) -> None:
        self._write_float(layout.FROZEN_AT, now)

    def note_thawed(self, frozen_s: float) -> None:
        """Call it while the worker is still frozen. It extends its attempts' deadlines by the time frozen."""
        data = self._bytes(self._layout.log_offset)
        for attempt in self.executing().values() if data else ():
            at = self._layout.lane_start(attempt.lane) + layout.DEADLINE
            self._write_float(at, _FLOAT.unpack_from(data or b"", at * WORD_BYTES)[0] + frozen_s)
        self._write(layout.FROZEN_AT, 0)

    def set_draining(self) -> None:
        self._write(layout.DRAINING, 1)

    def ask_recycling(self) -> None:
        self._write(layout.NEEDS_RECYCLING, 1)

    def set_worker(self, pid: int) -> None:
        """Records the process, so that it can be found and ended if the rest of its node is killed."""
        self._write(layout.TICKS, processes.start_ticks(pid) or 0)
        self._write(layout.PID, pid)

    @property
    def horizon(self) -> int:
        return _horizon(self._header())

    @property
    def needs_recycling(self) -> bool:
        return self._header()[layout.NEEDS_RECYCLING] == 1 or self.is_damaged

    @property
    def pipe_reads(self) -> int:
        return self._header()[layout.PIPE_READS]

    def recorded_processes(self) -> list[tuple[int, int]]:
        """Pid and start ticks of the worker and of its latest program."""
        header = self._header()
        return [
            (header[at], header[at + 1]) for at in (layout.PID, layout.CHILD_PID) if 0 < header[at] < 2**31
        ]

    def _bytes(self, length: int) -> bytes | None:
        """The start of the file, if it is still the journal that was opened."""
        if not self.is_damaged:
            data = os.pread(self._fd, length, 0)
            if len(data) == length and data.startswith(self._identity):
                return data
            self.is_damaged = True
        return None

    def _header(self) -> memoryview:
        if data := self._bytes(self._header_bytes):
            header = memoryview(data.ljust(_HEADER_BYTES, b"\0")).cast("Q")
            if header[layout.REVOKED] < _MOST_SEQ > header[layout.STARTED]:
                return header
            self.is_damaged = True
        return _EMPTY_HEADER

    def _outcomes(self, header: memoryview) -> list[Outcome]:
        start, used, count = layout.log_extent(header)
        offset = self._layout.log_offset + start
        if start + used <= layout.LOG_BYTES or offset + used <= os.fstat(self._fd).st_size:
            with contextlib.suppress(ValueError, RecursionError):
                return layout.decode_log(os.pread(self._fd, used, offset), count)
        self.is_damaged = True
        return []

    def _write(self, word: int, value: int) -> None:
        self._store(word, _WORD.pack(value))

    def _write_float(self, word: int, value: float) -> None:
        self._store(word, _FLOAT.pack(value))

    def _store(self, word: int, data: bytes) -> None:
        if not self.is_damaged:
            try:
                os.pwrite(self._fd, data, word * WORD_BYTES)
            except OSError:  # its blocks were reserved, so the file has been cut short
                self.is_damaged = True


def _horizon(header: memoryview) -> int:
    return max(header[layout.REVOKED], header[layout.STARTED])


def _executing(lane: int, data: memoryview, is_frozen: bool) -> Executing | None:
    """None if the lane holds values that no worker would have written."""
    words, floats = data.cast("Q"), data.cast("d")
    seq, total = words[layout.SEQ], floats[layout.TOTAL]
    stop = _STOPS.get(words[layout.STOP]) if words[layout.STOP_SEQ] == seq else Stop.NONE
    started, asked_at = floats[layout.BEGAN], floats[layout.STOP_AT]
    deadline, kill_after = floats[layout.DEADLINE] or math.inf, floats[layout.KILL_AFTER]
    if stop is None or math.isnan(deadline) or not math.isfinite(started + asked_at + kill_after):
        return None
    has_progress = words[layout.PROGRESS_SEQ] == seq
    progress = (floats[layout.DONE], None if total < 0 else total) if has_progress else None
    return Executing(lane, started, stop, asked_at, progress, math.inf if is_frozen else deadline, kill_after)
