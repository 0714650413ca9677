"""Signals that mean nothing to a node, but whose default is to kill a process."""

from __future__ import annotations

import signal

_NAMES = ("SIGUSR1", "SIGUSR2", "SIGALRM", "SIGVTALRM", "SIGPROF", "SIGIO", "SIGPWR", "SIGSTKFLT")
_REAL_TIME = range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1)

MEANINGLESS = (*(getattr(signal, name) for name in _NAMES if hasattr(signal, name)), *_REAL_TIME)
# Whoever sends one of these to a child means the node, which its supervisor drains or reloads.
FOR_THE_NODE = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)


def disregard(*numbers: int) -> None:
    """With a handler, because a signal that is set to SIG_IGN stays ignored in every program that is spawned."""
    for number in numbers:
        signal.signal(number, _do_nothing)


def _do_nothing(*_: object) -> None:
    pass
