"""Raising `Interrupted` in a job's thread, and nowhere but in the job's own code.

Python raises such an exception when the thread next executes Python code, so a thread that waits must be woken too.
"""

from __future__ import annotations

import ctypes
import math
import os
import sys
import traceback
from _thread import allocate_lock
from time import monotonic

from rota_protocol.messages.work import Stop
from rota_workers.api.current import Current, Interrupted
from rota_workers.threads import blocking_calls, sleep

_raise_in_thread = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)
_PID = os.getpid()
_DESCRIBE_AFTER_S = 0.3


class ThreadInterrupt:
    """It serves one attempt, and raises at most once."""

    def __init__(self, attempt: Current, thread_ident: int) -> None:
        self._attempt, self._thread_ident = attempt, thread_ident
        # Held from the check that the job's code is executing until the exception has been sent.
        self._sending = allocate_lock()
        self._sleep_lock = allocate_lock()
        self._sleep_lock.acquire()
        self._describe_at = math.inf

    def open(self) -> None:
        """For the job's thread, before the job's code."""
        sleep.end_early_on(self._sleep_lock)

    def close(self) -> None:
        """For the job's thread, once the attempt is not `interruptible`. An exception on its way is raised here."""
        if self._sending.locked() and os.getpid() == _PID:  # in a forked child nobody would release it
            with self._sending:
                pass
        sleep.raise_pending()

    def send(self, why: Stop) -> None:
        """For the main thread. Does nothing unless the job's code is executing."""
        with self._sending:
            if not self._attempt.interruptible:
                return
            # This comes first, so that a wait in the job's own `finally` is not taken for the one to end.
            wake = blocking_calls.find_waker(self._thread_ident)
            self._attempt.interrupted = why
            _raise_in_thread(self._thread_ident, Interrupted)
        self._describe_at = monotonic() + _DESCRIBE_AFTER_S
        self._sleep_lock.release()
        if wake:
            wake()

    def describe_delay(self) -> str | None:
        """Where the job is, once, if it has not stopped soon. Its worker may be killed before it can say so itself."""
        if monotonic() < self._describe_at or not self._attempt.interruptible:
            return None
        self._describe_at = math.inf
        frame = sys._current_frames().get(self._thread_ident)
        stack = "".join(traceback.format_stack(frame)) if frame else ""
        return f"rota: this run has not stopped yet, and its worker is killed after `kill_after`. It is in:\n{stack}"
