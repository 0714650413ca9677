"""Routing what a worker and its children print to the run that printed it.

Descriptors 1 and 2 are one pipe, so C libraries and subprocesses are captured too, in the order written. A
thread empties it into the run's spool, or between runs into the node's log. The supervisor holds the pipe
too, and reads what a dying worker wrote last. With `log_output` the supervisor logs every spool, and what belongs
to no run gets a spool too.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
from _thread import RLock
from collections.abc import Callable
from pathlib import Path
from select import POLLIN, poll
from typing import Any

from rota_protocol.journal.logged_spools import NO_RUN_SEQ, Label, LoggedSpools
from rota_protocol.journal.spool import Spool, read_spool
from rota_protocol.system import threads
from rota_protocol.system.log_writer import LogWriter
from rota_workers.api.current import Current
from rota_workers.cleanup.descriptors import Descriptor

_PIPE_BYTES = 2**20


def report(text: str) -> None:
    """Says why a worker is exiting. It bypasses `sys.stderr`, which a job may have replaced."""
    with contextlib.suppress(OSError):
        os.write(2, text.encode(errors="backslashreplace"))


class Capture:
    """`RLock` and `poll` are bound at import, so that an app which patches them, as gevent does, has no effect."""

    def __init__(
        self,
        pipe_fd: int,
        spool_path: Callable[[int], Path],
        on_read: Callable[[], None],
        logged: LoggedSpools | None,
    ) -> None:
        os.set_inheritable(pipe_fd, False)
        self._logged = logged
        self._labels: dict[int, Label] = {NO_RUN_SEQ: logged.label()} if logged else {}
        self.pipe, self._spool_path = Descriptor(pipe_fd), spool_path
        self.log = Descriptor(os.dup(2))
        self._log_writer = LogWriter(self.log.fd)
        os.dup2(1, 2)
        self._lock = RLock()
        self._spools: dict[int, Spool] = {}
        self._owner_seq = 0
        # The size of the spools of all runs that have ended.
        self.spooled_bytes = 0
        self._pipe_poller = poll()
        self._pipe_poller.register(pipe_fd, POLLIN)
        threads.start(lambda: self._drain_continually(on_read), report)

    def _drain_continually(self, on_read: Callable[[], None]) -> None:
        poller = poll()
        poller.register(self.pipe.fd, POLLIN)
        # If a job closes the pipe, the worker exits after that job. Until then the supervisor empties the pipe.
        while poller.poll() and self.pipe.is_intact():
            self.drain()
            on_read()

    def begin(self, seq: int, attempt: Current) -> None:
        """From now on, what is written to the pipe belongs to this run, which has the worker to itself."""
        if self._logged:
            self.begin_shared(attempt)
            self._logged.note_pipe_owner(self._labels[seq])
        self._owner_seq = seq

    def begin_shared(self, attempt: Current) -> None:
        if self._logged:
            self._labels[attempt.seq] = self._logged.label(
                attempt.seq, attempt.job, attempt.id, attempt.attempt
            )

    def end(self, seq: int) -> bool:
        """Whether the run printed anything. Call `drain` first, unless the pipe is known to be empty."""
        with self._lock:
            self._owner_seq = 0
            if self._logged:
                self._labels.pop(seq, None)
            if seq not in self._spools:
                return False
            spool = self._spools.pop(seq)
        with contextlib.suppress(OSError):
            spool.close()
            self.spooled_bytes += self._spool_path(seq).stat().st_size
        return True

    def end_without_descriptors(self, seq: int) -> bool:
        """As `end`, for a worker that is about to exit because a job closed or replaced its descriptors."""
        self._lock.acquire()
        path, rest = self._spool_path(seq), b""
        with contextlib.suppress(OSError):
            if self._owner_seq and self.pipe.is_intact():
                rest = os.read(self.pipe.fd, _PIPE_BYTES)
            elif self._owner_seq and self.pipe.is_same_as(1):  # Linux lets the other end be opened anew
                rest = os.read(os.open("/dev/fd/1", os.O_RDONLY | os.O_NONBLOCK), _PIPE_BYTES)
        with contextlib.suppress(OSError):
            if rest:
                self._offer(seq)
                Spool(path).write(read_spool(path).data + rest)
        return os.path.exists(path)

    def drain(self) -> None:
        with self._lock:
            if not (self._pipe_poller.poll(0) and self.pipe.is_intact()):
                return
            with contextlib.suppress(OSError):
                if self._owner_seq or self._logged:
                    self._spool(self._owner_seq).take_from(self.pipe.fd, _PIPE_BYTES)
                else:
                    self.write_log(os.read(self.pipe.fd, _PIPE_BYTES))

    def write_log(self, data: bytes) -> None:
        with self._lock:
            if not self.log.is_intact():
                return
            if self._logged:
                self._spool(NO_RUN_SEQ).write(data)
            else:
                self._log_writer.write(data)

    def flush(self) -> None:
        """Waits for a second at most."""
        self.drain()
        self._log_writer.flush()

    def write_output(self, seq: int, data: bytes) -> None:
        self._write(lambda: seq, data)

    def _write(self, printing_seq: Callable[[], int | None], data: bytes) -> None:
        with self._lock:
            # A thread that outlives its run may have waited for the lock while the run ended.
            if seq := printing_seq():
                self._spool(seq).write(data)
            else:
                self.write_log(data)

    def _spool(self, seq: int) -> Spool:
        if seq not in self._spools:
            self._offer(seq)
            self._spools[seq] = Spool(self._spool_path(seq))
        return self._spools[seq]

    def _offer(self, seq: int) -> None:
        if self._logged and seq in self._labels:
            self._logged.offer(self._labels[seq])

    def route_streams(self, printing_seq: Callable[[], int | None]) -> None:
        """For runs that share the worker: `sys.stdout` and `sys.stderr` write to the printing run's spool."""
        capture = self

        class Routed(io.FileIO):
            def write(self, data: Any) -> int:
                if printing_seq():
                    capture._write(printing_seq, bytes(data))
                    return len(data)
                return super().write(data)

        sys.stdout, sys.stderr = (
            io.TextIOWrapper(Routed(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
            for fd in (1, 2)
        )
