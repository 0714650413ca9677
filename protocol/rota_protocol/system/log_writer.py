"""Writing the node's log without ever waiting for whoever reads it."""

from __future__ import annotations

import os
from _queue import SimpleQueue
from _thread import allocate_lock
from collections.abc import Callable
from select import PIPE_BUF, POLLOUT, poll

from rota_protocol.system import threads
from rota_protocol.values.text import describe_dropped_log_lines

_MAX_QUEUED_BYTES = 4 * 2**20
_FLUSH_TIMEOUT_S = 1.0


class LogWriter:
    """A thread does the writing. What does not fit in its queue is dropped and counted.

    The system's primitives are bound at import, so that an app which patches them, as gevent does, changes nothing.
    """

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._queue: SimpleQueue[bytes | Callable[[], None]] = SimpleQueue()
        self._queued_bytes = self._written_bytes = 0
        self._reported_lines = 0
        self.dropped_lines = 0
        # Formats the log line that reports how many lines were dropped.
        self.drop_notice: Callable[[int], str] = lambda lines: f"rota: {describe_dropped_log_lines(lines)}"
        threads.start(self._write_all, lambda trace: os.write(fd, trace.encode()))

    @property
    def is_stalled(self) -> bool:
        """Lines have been dropped, and the reader has not caught up since."""
        return self.dropped_lines > self._reported_lines

    @property
    def unwritten_bytes(self) -> int:
        return self._queued_bytes - self._written_bytes

    def write(self, data: bytes) -> None:
        if self.unwritten_bytes + len(data) > _MAX_QUEUED_BYTES:
            self.dropped_lines += data.count(b"\n") or 1
            data = b""
            if self._queued_bytes > self._written_bytes:
                return
        self._queued_bytes += len(data)
        self._queue.put(data)

    def flush(self, timeout_s: float = _FLUSH_TIMEOUT_S) -> None:
        """Waits until the queued lines are written, or the timeout passes. Call it before the process ends."""
        done = allocate_lock()
        done.acquire()
        self._queue.put(done.release)
        done.acquire(timeout=timeout_s)

    def _write_all(self) -> None:
        while True:
            item = self._queue.get()
            if not isinstance(item, bytes):
                item()
                continue
            self._send(item)
            self._written_bytes += len(item)
            if self.is_stalled and self._written_bytes >= self._queued_bytes:
                lines = self.dropped_lines - self._reported_lines
                self._send(f"{self.drop_notice(lines)}\n".encode())
                self._reported_lines += lines

    def _send(self, data: bytes) -> None:
        sent = 0
        while sent < len(data):
            # A write of up to PIPE_BUF bytes is atomic, so lines of the node's processes do not interleave.
            end = data.rfind(b"\n", sent, sent + PIPE_BUF) + 1 or len(data)
            try:
                sent += os.write(self._fd, data[sent:end])
            except BlockingIOError:  # another program that shares the descriptor has made it non-blocking
                room = poll()
                room.register(self._fd, POLLOUT)
                room.poll()
            except OSError:  # the reader is gone, or the log's disk is full
                return
