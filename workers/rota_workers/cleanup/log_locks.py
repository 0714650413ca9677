"""Releasing the locks of `logging` that an interrupt has left held."""

from __future__ import annotations

import contextlib
import logging


def release_own() -> None:
    """Releases those that the calling thread holds, for which every other run that logs would wait for ever.

    A thread that is interrupted as it waits for such a lock raises once it has the lock, and before the `try`
    whose `finally` would release it.
    """
    handlers = [reference() for reference in list(getattr(logging, "_handlerList", ()))]
    for lock in (getattr(logging, "_lock", None), *(getattr(handler, "lock", None) for handler in handlers)):
        # Only a reentrant lock knows its owner. It refuses a release by any other thread.
        if lock is not None and hasattr(lock, "_is_owned"):
            with contextlib.suppress(RuntimeError):
                while lock._is_owned():
                    lock.release()
