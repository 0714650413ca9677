"""Undoing what a run did to its whole process and what would mislead the next: folder, streams, signals."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterable
from typing import TextIO


class Surroundings:
    """Make it once the app is loaded: what the app set up for itself stays."""

    def __init__(self, signals: Iterable[int]) -> None:
        self._handlers = {number: signal.getsignal(number) for number in signals}
        self._app_has_alarm = any(signal.getitimer(signal.ITIMER_REAL))
        self._folder_fd = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        self._stdout_fd, self._stderr_fd = os.dup(1), os.dup(2)
        self._stdout, self._stderr = sys.stdout, sys.stderr
        self._umask = os.umask(0o077)
        os.umask(self._umask)

    def restore(self) -> bool:
        """False if only a new worker will do, as when a stream was closed that log handlers still hold."""
        if not self._app_has_alarm:
            signal.alarm(0)
        if sys.stdout is not self._stdout and not _reaches_output(sys.stdout):
            sys.stdout = self._stdout
        if sys.stderr is not self._stderr and not _reaches_output(sys.stderr):
            sys.stderr = self._stderr
        try:
            os.fchdir(self._folder_fd)
            os.umask(self._umask)
            os.dup2(self._stdout_fd, 1)
            os.dup2(self._stderr_fd, 2)
            return not (getattr(sys.stdout, "closed", False) or getattr(sys.stderr, "closed", False))
        except (OSError, ValueError):  # the latter for a stream that was detached
            return False

    def restore_handlers(self) -> None:
        """Apart from the rest, as it is too slow to do after each run of a batch."""
        for number, handler in self._handlers.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)


def _reaches_output(stream: TextIO) -> bool:
    """A wrapper that does is left in place: dropping it would close the stream beneath it."""
    try:
        stream.flush()
        return stream.fileno() in (1, 2)
    except Exception:  # it is a job's own object, or None
        return False
