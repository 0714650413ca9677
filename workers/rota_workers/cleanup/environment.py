"""Undoing a run's changes to `os.environ`."""

from __future__ import annotations

import os
import threading
import time
import traceback
from collections.abc import Callable

from rota_workers.cleanup.watched_calls import watch


class EnvironmentChanges:
    """Notes each change as it is made: comparing the whole environment after each run would cost by its size.

    What a module sets as it is imported stays, since it will not be imported again. So does what is set by a
    thread that the app started as it loaded.
    """

    def __init__(self, before_change: Callable[[], None]) -> None:
        self._before_change = before_change
        self.environ = os.environ
        self._app_threads = set(threading.enumerate()) - {threading.current_thread()}
        self._original_values: dict[bytes, bytes | None] = {}
        # `os.environ` and `os.environb` call these two for every change, before they make it themselves.
        watch(os, "putenv unsetenv", self._note)

    def _note(self, name: str | bytes, *_: object) -> None:
        self._before_change()
        key = os.fsencode(name)
        if not key or b"=" in key or b"\0" in key:
            return  # the call will refuse it
        if _is_importing() or threading.current_thread() in self._app_threads:
            self._original_values.pop(key, None)
        else:
            self._original_values.setdefault(key, os.environb.get(key))

    def undo(self) -> None:
        os.environ = self.environ  # noqa: B003
        if not self._original_values:
            return
        for key, value in self._original_values.copy().items():
            # A variable set with `os.putenv` is missing from `os.environb`, so it is set before it is deleted.
            os.environb[key] = value or b""
            if value is None:
                del os.environb[key]
        if b"TZ" in self._original_values:
            time.tzset()
        self._original_values.clear()


def _is_importing() -> bool:
    return any(
        frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in traceback.walk_stack(None)
    )
