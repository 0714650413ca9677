"""Raising `Interrupted` in a job's thread, and nowhere but in the job's own code.

Python raises such an exception when the thread next executes Python code, so a thread that waits must be woken too.
"""

from __future__ import annotations

import ctypes
import os
from _thread import allocate_lock

from rota_protocol.messages.work import Stop
from rota_workers.api.current import Current, Interrupted
from rota_workers.threads import blocking_calls, sleep

_raise_in_thread = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)
_PID = os.getpid()


class ThreadInterrupt:
    """It serves one attempt, and raises at most once."""

    def __init__(self, attempt: Current, thread_ident: int) -> None:
        self._attempt, self._thread_ident = attempt, thread_ident
        # Held from the check that the job's code is executing until the exception has been sent.
        self._sending = allocate_lock()
        self._sleep_lock = allocate_lock()
        self._sleep_lock.acquire()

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
        self._sleep_lock.release()
        if wake:
            wake()
