"""Rota's own background threads."""

from __future__ import annotations

import os
import signal
import traceback
from _thread import start_new_thread
from collections.abc import Callable

_EXIT_STATUS = 70


def start(work: Callable[[], object], on_error: Callable[[str], object]) -> None:
    """If `work` raises, `on_error` gets the traceback and the process ends, so that it is replaced.

    The thread is the system's own even where gevent has patched `threading`, and it receives no signal.
    """

    def run() -> None:
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)
            work()
        except BaseException:
            try:
                on_error(traceback.format_exc())
            finally:
                os._exit(_EXIT_STATUS)

    start_new_thread(run, ())


# A thread that blocked these would die without the stack that `faulthandler` prints.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}
