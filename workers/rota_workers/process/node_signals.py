"""The signals that reach a worker but are meant for its whole node."""

from __future__ import annotations

import contextlib
import os
import signal
import time

from rota_protocol.journal.writer import JournalWriter
from rota_protocol.system.signals import FOR_THE_NODE
from rota_protocol.values import failures
from rota_workers.run.results import AttemptResult

# When a child dies of such a signal, the worker waits this long to see whether it gets the signal too.
_SHARED_SIGNAL_WINDOW_S = 0.05


class NodeSignals:
    """These signals must not end a job, because the supervisor decides when a worker stops."""

    def __init__(self, journal: JournalWriter) -> None:
        self._journal, self._pid = journal, os.getpid()
        self._signalled_at = float("-inf")
        for number in FOR_THE_NODE:
            signal.signal(number, self._note)
        os.register_at_fork(after_in_child=self._restore_defaults)

    def _note(self, number: int, _: object) -> None:
        if os.getpid() != self._pid:  # it reached a forked child before the defaults were back
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            return
        self._signalled_at = time.monotonic()
        self._journal.ask_recycling()

    def _restore_defaults(self) -> None:
        """A job's `multiprocessing` children must die of SIGTERM."""
        with contextlib.suppress(ValueError):
            for number in FOR_THE_NODE:
                if signal.getsignal(number) == self._note:
                    signal.signal(number, signal.SIG_DFL)

    def caused(self, failure: AttemptResult, started: float, is_program: bool) -> bool:
        """Whether a program, or a function's subprocess, failed because every process was sent one."""
        numbers = {
            name: value for name, value in failures.unpack(failure[1]).data.items() if type(value) is int
        }
        died_of_it = any(
            numbers.get("signal") == number
            or any(numbers.get(name) in (-number, 128 + number) for name in ("exit_status", "returncode"))
            for number in FOR_THE_NODE
        )
        if died_of_it and self._signalled_at < started:
            time.sleep(_SHARED_SIGNAL_WINDOW_S)
        return (died_of_it or is_program) and self._signalled_at >= started
