"""The file that holds a run's output while it runs. The scheduler moves it to the store when the attempt ends."""

from __future__ import annotations

import contextlib
import fcntl
import os
import termios
from pathlib import Path
from typing import NamedTuple

from rota_protocol.values.output import HALF_BYTES, Output

_COUNT_BYTES = 8
_MOST_COUNTED = 2**50
# Bytes are written before they are counted. A reader keeps this far ahead of the writer's way round the tail.
_UNCOUNTED_BYTES = 2**20


class Spool:
    """The file is a count of the bytes written, then the head, then the tail as a circular buffer."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd: int | None = None
        self._total = 0

    @classmethod
    def resume(cls, path: Path) -> Spool:
        """To add to the spool of a writer that has died."""
        spool = cls(path)
        spool._total = read_part(path, 0, 0).total
        return spool

    def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk costs output, not the job
            while data:
                fd, position, room = self._next_position()
                written = os.pwrite(fd, data[:room], position)
                self._count(fd, written)
                data = data[written:]

    def take_from(self, pipe_fd: int, most: int) -> None:
        """The kernel moves the bytes, so whenever this process dies they are in the pipe or in the file."""
        if hasattr(os, "splice"):
            with contextlib.suppress(OSError):
                # A splice may move only a part, and the rest would be taken for the next run's output.
                while most and _has_bytes(pipe_fd):
                    fd, position, room = self._next_position()
                    moved = os.splice(pipe_fd, fd, min(room, most), None, position, os.SPLICE_F_NONBLOCK)
                    self._count(fd, moved)
                    most -= moved
                return
        # The pipe must be emptied even if the file cannot take it.
        self.write(os.read(pipe_fd, most))

    def _next_position(self) -> tuple[int, int, int]:
        """The descriptor, the position of the next byte, and how many fit there."""
        if self._fd is None:
            self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        half, within = divmod(self._total, HALF_BYTES)
        return self._fd, _COUNT_BYTES + min(half, 1) * HALF_BYTES + within, HALF_BYTES - within

    def _count(self, fd: int, written: int) -> None:
        self._total += written
        os.pwrite(fd, self._total.to_bytes(_COUNT_BYTES), 0)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


def _has_bytes(pipe_fd: int) -> bool:
    return any(fcntl.ioctl(pipe_fd, termios.FIONREAD, bytes(4)))


class Part(NamedTuple):
    """`data` begins at `start` in an output of `total` bytes. With `has_gap`, what follows it is overwritten."""

    start: int
    data: bytes
    total: int
    has_gap: bool = False


def is_read_through(file_size: int, offset: int) -> bool:
    """Whether the file's size alone shows that nothing follows the offset."""
    return file_size - _COUNT_BYTES <= offset < 2 * HALF_BYTES


def read_part(path: str | Path, offset: int, most: int) -> Part:
    """For following a spool as it is written. If the offset has been overwritten, the part starts later."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return _read_part(fd, offset, most)
        finally:
            os.close(fd)
    except OSError:
        return Part(offset, b"", offset)


def _read_part(fd: int, offset: int, most: int) -> Part:
    total = _read_total(fd)
    start = max(offset, _oldest_in_tail(total)) if offset >= HALF_BYTES else offset
    data, end = b"", min(total, start + most)
    if has_gap := start < HALF_BYTES <= end and _oldest_in_tail(total) > HALF_BYTES:
        end = HALF_BYTES
    while (position := start + len(data)) < end:
        half, within = divmod(position, HALF_BYTES)
        at = _COUNT_BYTES + min(half, 1) * HALF_BYTES + within
        if not (piece := os.pread(fd, min(end - position, HALF_BYTES - within), at)):
            return Part(start, data, position)  # the file has been cut short
        data += piece
    if end > HALF_BYTES and max(start, HALF_BYTES) < _oldest_in_tail(_read_total(fd)) - _UNCOUNTED_BYTES // 2:
        return Part(start, b"", total)  # the writer has come too near meanwhile
    return Part(start, data, total, has_gap)


def _read_total(fd: int) -> int:
    size = max(0, os.fstat(fd).st_size - _COUNT_BYTES)
    if size < 2 * HALF_BYTES:
        return size
    return max(min(int.from_bytes(os.pread(fd, _COUNT_BYTES, 0)), _MOST_COUNTED), 2 * HALF_BYTES)


def _oldest_in_tail(total: int) -> int:
    return HALF_BYTES if total < 2 * HALF_BYTES else total - HALF_BYTES + _UNCOUNTED_BYTES


def read_spool(path: Path) -> Output:
    """A job can put anything in the file's place. What cannot be read is no output."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            content = file.read(min(os.fstat(file.fileno()).st_size, _COUNT_BYTES + 2 * HALF_BYTES))
    except OSError:
        return Output()
    # The count is written after the bytes, so it may be too low if the writer was killed.
    total, data = int.from_bytes(content[:_COUNT_BYTES]), content[_COUNT_BYTES:]
    total = max(min(total, _MOST_COUNTED), len(data))
    if len(data) < 2 * HALF_BYTES:
        return Output(len(data), data)
    oldest = HALF_BYTES + total % HALF_BYTES
    return Output(total, data[:HALF_BYTES] + data[oldest:] + data[HALF_BYTES:oldest])
