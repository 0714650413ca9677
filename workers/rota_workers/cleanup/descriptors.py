"""Noticing that a job has closed, replaced or used up its worker's descriptors."""

from __future__ import annotations

import contextlib
import os
import resource
import stat
from collections.abc import Callable, Iterable
from operator import attrgetter
from os import SEEK_CUR, SEEK_SET, lseek
from select import POLLIN, POLLNVAL, poll

# The journal is read and written by position, so its descriptor's offset is unused. It is set to this
# unlikely value, by which one `lseek` recognises the descriptor.
_OFFSET_MARK = 0x726F7461
# A new descriptor gets the lowest free number, so those of a process that has just started are below this.
_FIRST_NUMBERS = 64
_MOST_DESCRIPTORS = 2**20
_device_and_inode: Callable[[os.stat_result], tuple[int, int]] = attrgetter("st_dev", "st_ino")


def _identity(fd: int) -> tuple[int, int] | None:
    try:
        return _device_and_inode(os.fstat(fd))
    except OSError:
        return None


class Descriptor:
    """Remembers its file. If a job closes it, the number may be reused for a file that we must not touch."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.identity = _identity(fd)

    def is_intact(self) -> bool:
        return _identity(self.fd) == self.identity

    def is_same_as(self, fd: int) -> bool:
        return _identity(fd) == self.identity


def open_so_far() -> list[Descriptor]:
    """Includes ZeroMQ's descriptors, except sockets, which it closes and opens when it reconnects."""
    found = []
    for fd in range(3, _FIRST_NUMBERS):
        with contextlib.suppress(OSError):
            if not stat.S_ISSOCK(os.fstat(fd).st_mode):
                found.append(Descriptor(fd))
    return found


class OwnDescriptors:
    """Make it once the app is loaded."""

    def __init__(self, own: Iterable[Descriptor], journal_fd: int, pipe_fd: int) -> None:
        identities = {one.fd: one.identity for one in own}
        self._fds, self._identities = list(identities), list(identities.values())
        self._journal_fd = journal_fd
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = limit if 0 <= limit < _MOST_DESCRIPTORS else _MOST_DESCRIPTORS
        # When this number is taken, half of those that were free are in use.
        self._halfway = _next_free((_next_free(0) + limit) // 2)
        self._poller = poll()
        self._poller.register(pipe_fd, POLLIN)
        self._poller.register(self._halfway, 0)
        self._usual_events = [(self._halfway, POLLNVAL)]  # how `poll` reports a number that is not open
        with contextlib.suppress(OSError):
            lseek(journal_fd, _OFFSET_MARK, SEEK_SET)

    def look_intact(self) -> bool:
        """Cheap enough for every run. It checks only the journal's, as code that closes descriptors closes all."""
        try:
            return lseek(self._journal_fd, 0, SEEK_CUR) == _OFFSET_MARK
        except OSError:
            return False

    def are_quiet(self) -> bool:
        """True if the output pipe is empty and descriptors are not running out. One system call answers both."""
        try:
            return self._poller.poll(0) == self._usual_events
        except OSError:
            return False

    def are_intact(self) -> bool:
        try:
            return list(map(_device_and_inode, map(os.fstat, self._fds))) == self._identities
        except OSError:
            return False

    def are_running_out(self) -> bool:
        return _identity(self._halfway) is not None


def _next_free(fd: int) -> int:
    while _identity(fd):
        fd += 1
    return fd
