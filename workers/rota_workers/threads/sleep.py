"""A `time.sleep` that an interrupt can end. Outside the main thread nothing can end Python's own."""

from __future__ import annotations

import threading
import time
from _thread import TIMEOUT_MAX, LockType
from time import monotonic
from time import sleep as _system_sleep
from typing import SupportsFloat, SupportsIndex

_thread_local = threading.local()


def install() -> None:
    """Call it before the app is imported, so that `from time import sleep` finds it too."""
    time.sleep = _Sleep()


def end_early_on(lock: LockType) -> None:
    """The calling thread's sleeps wake when this lock is released, and go on unless an exception is pending."""
    _thread_local.lock = lock


def raise_pending() -> None:
    """Python raises an exception that another thread has sent as it enters a function, such as this one."""


class _Sleep:
    """It is not a function, so that like the builtin it does not become a method when a class holds it."""

    __module__ = "time"
    __name__ = "sleep"

    def __call__(self, seconds: SupportsFloat | SupportsIndex, /) -> None:
        lock = getattr(_thread_local, "lock", None)
        if lock is None or not isinstance(seconds, int | float) or not 0 < seconds < TIMEOUT_MAX:
            _system_sleep(seconds)  # type: ignore[arg-type]
            return
        ends_at = monotonic() + seconds
        if lock.acquire(timeout=seconds):
            raise_pending()
            _system_sleep(max(0.0, ends_at - monotonic()))

    def __reduce__(self) -> str:
        return "sleep"
