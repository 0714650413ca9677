"""Routing what a worker and its children print to the run that printed it.

Descriptors 1 and 2 are one pipe, so C libraries and subprocesses are captured too, in the order written. A
thread empties it into the run's spool, or between runs into the node's log. The supervisor holds the pipe
too, and rescues what a dying worker wrote last.
"""

from __future__ import annotations

import contextlib
import io
import os
import select
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rota_protocol.output import Spool

_PIPE_BYTES = 2**20


class Capture:
    def __init__(self, pipe_fd: int, spool_path: Callable[[int], Path]) -> None:
        os.set_inheritable(pipe_fd, False)
        self._pipe_fd, self._spool_path = pipe_fd, spool_path
        self._log_fd = os.dup(2)
        os.dup2(1, 2)
        self._lock = threading.RLock()
        self._spools: dict[int, Spool] = {}
        self._owner = 0
        self._waiting = select.poll()
        self._waiting.register(pipe_fd, select.POLLIN)

    def watch(self, lifeline_fd: int, on_read: Callable[[], None], on_orphaned: Callable[[], None]) -> None:
        """Starts the thread, which also notices the supervisor's death while a job has the main one."""

        def pump() -> None:
            poller = select.poll()
            poller.register(self._pipe_fd, select.POLLIN)
            poller.register(lifeline_fd, select.POLLHUP)
            while lifeline_fd not in dict(poller.poll()):
                self.drain()
                on_read()
            on_orphaned()

        threading.Thread(target=pump, name="rota-capture", daemon=True).start()

    def begin(self, seq: int) -> None:
        """Gives the descriptors to a run that has the worker to itself."""
        self._owner = seq

    def end(self, seq: int) -> bool:
        """Whether the run printed anything."""
        with self._lock:
            if self._waiting.poll(0):  # spares a silent run the call
                self.drain()
            self._owner = 0
            spool = self._spools.pop(seq, None)
        if spool:
            spool.close()
        return spool is not None

    def drain(self) -> None:
        with self._lock:
            if not self._waiting.poll(0):
                return
            with contextlib.suppress(OSError):
                if self._owner:
                    self._spool(self._owner).take_from(self._pipe_fd, _PIPE_BYTES)
                else:
                    os.write(self._log_fd, os.read(self._pipe_fd, _PIPE_BYTES))

    def _write(self, seq: int, data: bytes) -> None:
        with self._lock:
            self._spool(seq).write(data)

    def _spool(self, seq: int) -> Spool:
        if seq not in self._spools:
            self._spools[seq] = Spool(self._spool_path(seq))
        return self._spools[seq]

    def tell_apart(self, printing_seq: Callable[[], int | None]) -> None:
        """For runs that share the worker: `sys.stdout` and `sys.stderr` go by who is printing."""
        capture = self

        class Routed(io.FileIO):
            def write(self, data: Any) -> int:
                if seq := printing_seq():
                    capture._write(seq, bytes(data))
                    return len(data)
                return super().write(data)

        sys.stdout, sys.stderr = (
            io.TextIOWrapper(Routed(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
            for fd in (1, 2)
        )
