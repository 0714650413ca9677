"""A thread that calls one job after another."""

from __future__ import annotations

import os
import threading
import traceback
from _queue import SimpleQueue
from collections.abc import Callable

from rota_workers.process.capture import report
from rota_workers.run import event_loop

_EXIT_STATUS = 70


class JobThread:
    """Unlike Rota's other threads it blocks no signal, because the programs that a job starts inherit its mask."""

    def __init__(self) -> None:
        """Raises RuntimeError if the system has no room for another thread."""
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        thread = _Thread(target=self._serve, daemon=True)
        thread.start()
        assert thread.ident
        self.ident = thread.ident

    def give(self, call: Callable[[], None]) -> None:
        self._calls.put(call)

    def end(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        try:
            while call := self._calls.get():
                call()
                del call  # an idle thread must not keep its last run's arguments in memory
            event_loop.close()
        except BaseException:
            try:
                report(traceback.format_exc())
            finally:
                os._exit(_EXIT_STATUS)


class _Thread(threading.Thread):
    """It is known by its class, because a job may rename its thread."""


def is_job_thread(thread: threading.Thread) -> bool:
    return type(thread) is _Thread
