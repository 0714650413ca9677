"""A worker's signals: disregarding stray ones, undoing a run's changes, and resetting them for a program.

C code can change a disposition without Python's knowledge, so these are read and written through libc.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import signal

# The `signal` module's versions are watched, may be patched by gevent, and take ten times as long.
from _signal import getsignal, pthread_sigmask, set_wakeup_fd, setitimer  # type: ignore[import-not-found]
from _signal import signal as set_handler
from collections.abc import Iterable, Iterator
from typing import Any

from rota_protocol.messages.launch import INTERRUPT_SIGNAL
from rota_protocol.system import signals
from rota_workers.cleanup.watched_calls import watch

_libc = ctypes.PyDLL(None)
# Room for any system's `struct sigaction`, whose first word is the handler.
_Action = ctypes.c_size_t * 32
_DEFAULT, _IGNORE = 0, 1
# A function that does nothing and is safe in a signal handler. Unlike SIG_IGN, a handler does not outlive an exec.
_DO_NOTHING = ctypes.cast(_libc.getpid, ctypes.c_void_p)

_ALL = tuple(sorted(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})))
_STANDARD = tuple(number for number in _ALL if number < 32)
_NEEDED = {INTERRUPT_SIGNAL, *signals.FOR_THE_NODE}
_SET_MASK = int(signal.SIG_SETMASK)
_TIMER_SIGNALS = {
    signal.ITIMER_REAL: signal.SIGALRM,
    signal.ITIMER_VIRTUAL: signal.SIGVTALRM,
    signal.ITIMER_PROF: signal.SIGPROF,
}


def _action(number: int) -> Any:
    action = _Action()
    _libc.sigaction(number, None, action)
    return action


def _native_handlers(numbers: Iterable[int]) -> list[int]:
    """The address of each signal's handler, or `_DEFAULT` or `_IGNORE`."""
    action, sigaction = _Action(), _libc.sigaction
    return [_DEFAULT if sigaction(number, None, action) else action[0] for number in numbers]


def _disregard(*numbers: int) -> None:
    signals.ignore(*numbers)
    for number in numbers:
        signal.siginterrupt(number, False)  # C code in a job may not expect EINTR


class SignalState:
    """Make it before the app is imported, and call `remember` afterwards: what the app set up for itself stays."""

    def __init__(self) -> None:
        _disregard(*signals.IGNORED)
        self._disregard_handler = getsignal(signal.SIGALRM)
        watch(signal, "alarm", functools.partial(self._note_timer, signal.ITIMER_REAL))
        watch(signal, "setitimer", self._note_timer)

    def _note_timer(self, which: int = -1, seconds: float = 0, *_: object) -> None:
        """Restores the default action for a job that sets a timer, whose signal would otherwise be disregarded."""
        number = _TIMER_SIGNALS.get(which)
        if seconds and number and getsignal(number) is self._disregard_handler:
            _libc.signal(number, ctypes.c_void_p(_DEFAULT))

    def remember(self) -> None:
        self._timers = {which: signal.getitimer(which) for which in _TIMER_SIGNALS}
        awaited = {_TIMER_SIGNALS[which] for which, timer in self._timers.items() if any(timer)}
        _disregard(*(n for n in signals.IGNORED if n not in awaited and _action(n)[0] == _DEFAULT))
        self._handlers = list(map(getsignal, _ALL))
        self._actions = {number: _action(number) for number in _ALL}
        self._native_handlers = _native_handlers(_STANDARD)
        self._mask = tuple(pthread_sigmask(signal.SIG_BLOCK, ()) - _NEEDED)
        self._wakeup_fd = set_wakeup_fd(-1)
        self.restore()

    def restore(self) -> None:
        self._restore_timers()
        self._restore_handlers()
        # Unblocking comes last, so that a pending signal goes to the restored handler.
        set_wakeup_fd(self._wakeup_fd)
        pthread_sigmask(_SET_MASK, self._mask)

    def _restore_timers(self) -> None:
        for which, (delay_s, interval_s) in self._timers.items():
            if not delay_s:
                setitimer(which, 0)
            elif interval_s and signal.getitimer(which)[1] != interval_s:
                setitimer(which, interval_s, interval_s)

    def _restore_handlers(self) -> None:
        if (handlers := list(map(getsignal, _ALL))) != self._handlers:
            for number, handler, kept in zip(_ALL, handlers, self._handlers, strict=True):
                if handler is not kept:
                    set_handler(number, _DEFAULT if kept is None else kept)
                    _libc.sigaction(number, self._actions[number], None)
            self._handlers = list(map(getsignal, _ALL))
        if (native := _native_handlers(_STANDARD)) != self._native_handlers:
            for number, found, kept in zip(_STANDARD, native, self._native_handlers, strict=True):
                # A handler in C is left alone: a library that a run loaded, such as a JVM, still needs it.
                if found != kept and (found <= _IGNORE or number in _NEEDED):
                    _libc.sigaction(number, self._actions[number], None)


@contextlib.contextmanager
def _handled_by(handler: ctypes.c_void_p, numbers: list[int]) -> Iterator[None]:
    kept = {number: _action(number) for number in numbers}
    try:
        for number in numbers:
            _libc.signal(number, handler)
        yield
    finally:
        for number, action in kept.items():
            _libc.sigaction(number, action, None)


def keeping_exit_statuses() -> contextlib.AbstractContextManager[None]:
    """With SIGCHLD ignored the kernel discards a child's status, and an app's handler may take it first."""
    is_at_risk = _action(signal.SIGCHLD)[0] == _IGNORE or callable(getsignal(signal.SIGCHLD))
    return _handled_by(ctypes.c_void_p(_DEFAULT), [signal.SIGCHLD] if is_at_risk else [])


@contextlib.contextmanager
def for_spawning() -> Iterator[None]:
    """Ignored and blocked signals would carry over to a program."""
    ignored = [number for number, found in zip(_ALL, _native_handlers(_ALL), strict=True) if found == _IGNORE]
    with _handled_by(_DO_NOTHING, ignored):
        mask = pthread_sigmask(_SET_MASK, ())
        try:
            yield
        finally:
            pthread_sigmask(_SET_MASK, mask)
