"""Noticing that a job has closed, replaced or used up its worker's descriptors."""

from __future__ import annotations

import contextlib
import os
import resource
import stat
from collections.abc import Iterable
from select import poll

# The journal is read and written by position, so its descriptor's offset is free to serve as a mark.
_OFFSET_MARK = 0x726F7461
# A new descriptor gets the lowest free number, so those of a process that has just started are below this.
_FIRST_NUMBERS = 64
_MOST_DESCRIPTORS = 2**20


def _identity(fd: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(fd)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class Descriptor:
    """Once it is closed, its number may lead to a file of the job's, which we must neither read nor write."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._identity = _identity(fd)

    def is_intact(self) -> bool:
        return self.is_same_as(self.fd)

    def is_same_as(self, fd: int) -> bool:
        return _identity(fd) == self._identity


def open_so_far() -> list[Descriptor]:
    """This finds ZeroMQ's own too. Sockets are left out, as it closes and opens them when it reconnects."""
    found = []
    for fd in range(3, _FIRST_NUMBERS):
        with contextlib.suppress(OSError):
            if not stat.S_ISSOCK(os.fstat(fd).st_mode):
                found.append(Descriptor(fd))
    return found


class OwnDescriptors:
    """Make it once the app is loaded."""

    def __init__(self, own: Iterable[Descriptor], journal_fd: int) -> None:
        self._own, self._journal_fd = list({one.fd: one for one in own}.values()), journal_fd
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = limit if 0 <= limit < _MOST_DESCRIPTORS else _MOST_DESCRIPTORS
        # When this number is taken, half of those that were free are in use.
        self._halfway = _next_free((_next_free(0) + limit) // 2)
        poller = poll()
        poller.register(self._halfway, 0)  # asked for no event, `poll` reports a number that is not open
        self._poll_halfway = poller.poll
        with contextlib.suppress(OSError):
            os.lseek(journal_fd, _OFFSET_MARK, os.SEEK_SET)

    def look_unchanged(self) -> bool:
        """Cheap enough for every run. The journal's stands for all, as code that closes them spares none."""
        try:
            return os.lseek(self._journal_fd, 0, os.SEEK_CUR) == _OFFSET_MARK and bool(self._poll_halfway(0))
        except OSError:
            return False

    def are_intact(self) -> bool:
        return all(map(Descriptor.is_intact, self._own))

    def are_running_out(self) -> bool:
        return _identity(self._halfway) is not None


def _next_free(fd: int) -> int:
    while _identity(fd):
        fd += 1
    return fd
