"""Waking the worker's loop from another thread, or from a signal handler."""

from __future__ import annotations

import contextlib
import os


class Wakeup:
    """Its descriptor is readable while it is set."""

    def __init__(self) -> None:
        self.fd, self._write_fd = os.pipe()
        os.set_blocking(self.fd, False)
        os.set_blocking(self._write_fd, False)
        self._is_set = False

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            os.write(self._write_fd, b"\0")

    def clear(self) -> None:
        """Look for work only afterwards: a `set` that comes during this call may leave no trace."""
        with contextlib.suppress(BlockingIOError):
            os.read(self.fd, 4096)
        self._is_set = False
