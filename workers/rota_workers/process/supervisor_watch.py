"""Ending a worker, and its whole node, when the supervisor dies."""

from __future__ import annotations

import os
import resource
from select import POLLHUP, poll
from time import monotonic, sleep
from typing import NoReturn

from rota_protocol.messages.launch import Launch
from rota_protocol.system import processes, threads
from rota_protocol.system.home import Home
from rota_workers.cleanup.descriptors import Descriptor
from rota_workers.process.capture import report

_POLL_EVERY_MS = 1000
_POLL_WITHOUT_LINK_MS = 50
# A dying process closes its descriptors a moment before its children get a new parent.
_NEW_PARENT_WITHIN_S = 2.0


class SupervisorWatch:
    """It watches in a thread, since a job may be occupying the main one.

    The link's end only wakes that thread. A job can close the link too, so only a new parent proves the death.
    """

    def __init__(self, launch: Launch, link: Descriptor, supervisor_pid: int) -> None:
        self._launch, self._link, self._supervisor_pid = launch, link, supervisor_pid
        self._link_has_ended = False
        self.is_orphaned = False
        threads.start(self._watch, report)

    def await_end(self) -> NoReturn:
        """Blocks the main thread until the watching thread ends the process."""
        self._link_has_ended = True
        while True:
            sleep(1)

    def may_have_lost_a_child(self) -> bool:
        """Whether it has children, or has reaped one since it was orphaned, which shows in their usage."""
        has_reaped = resource.getrusage(resource.RUSAGE_CHILDREN) != self._reaped_when_orphaned
        return has_reaped or bool(processes.children())

    def _has_died(self) -> bool:
        return os.getppid() != self._supervisor_pid

    def _watch(self) -> None:
        poller, timeout_ms = poll(), _POLL_EVERY_MS
        poller.register(self._link.fd, POLLHUP)
        while not (self._has_died() or self._link_has_ended):
            if poller.poll(timeout_ms):
                if self._link.is_intact():
                    break
                poller, timeout_ms = poll(), _POLL_WITHOUT_LINK_MS
        self._end()

    def _end(self) -> NoReturn:
        """Ends the node's other processes too, since a worker whose job holds the GIL cannot end itself."""
        self._reaped_when_orphaned = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.is_orphaned = True
        try:
            give_up_at = monotonic() + _NEW_PARENT_WITHIN_S
            while not self._has_died() and monotonic() < give_up_at:
                sleep(0.001)
            if self._launch.mark and self._has_died():
                processes.end_node(self._launch.mark, Home(self._launch.home).work)
            else:
                processes.kill_all(processes.children)
        finally:
            os._exit(1)
