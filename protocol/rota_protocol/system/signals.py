"""Signals that mean nothing to a node, but whose default is to kill a process."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterable, Iterator

_NAMES = ("SIGUSR1", "SIGUSR2", "SIGALRM", "SIGVTALRM", "SIGPROF", "SIGIO", "SIGPWR", "SIGSTKFLT")
_REAL_TIME = range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1)

IGNORED = (*(getattr(signal, name) for name in _NAMES if hasattr(signal, name)), *_REAL_TIME)
# Whoever sends one of these to a child means the node, which its supervisor drains or reloads.
FOR_THE_NODE = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)


def ignore(*numbers: int) -> None:
    """Ignores these signals with a handler that does nothing.

    SIG_IGN would be inherited by every program that is spawned.
    """
    for number in numbers:
        signal.signal(number, _do_nothing)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


@contextlib.contextmanager
def blocked(numbers: Iterable[int]) -> Iterator[None]:
    """A program that is started in here has them blocked too, and so cannot die of one before it has its handlers."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _do_nothing(*_: object) -> None:
    pass
