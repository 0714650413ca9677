"""Ending the attempts that hold a key or a limit before the node's lease does, when it cannot be renewed.

Other nodes start those runs again once it has run out. This is the supervisor's work because the scheduler may
be what has failed.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable

from rota_protocol.link import INTERRUPT_SIGNAL
from rota_protocol.work import Stop
from rota_supervisor.messages import LeaseEnd
from rota_supervisor.tree.children import log
from rota_supervisor.tree.workers import WorkerProcess

_LOOK_AGAIN_S = 0.05


class Lease:
    def __init__(self) -> None:
        self._end: LeaseEnd | None = None

    def renew(self, end: LeaseEnd | None, workers: Iterable[WorkerProcess]) -> None:
        """A new scheduler knows of no lease at first. And a thawed one may renew before we have seen the lapse."""
        if end and (self._end is None or end.stop_at > self._end.stop_at):
            self.enforce(workers)
            self._end = end

    def enforce(self, workers: Iterable[WorkerProcess]) -> float:
        """Returns when to look again."""
        now = time.monotonic()
        if self._end is None or now < self._end.stop_at:
            return self._end.stop_at if self._end else math.inf
        for worker in workers:
            attempts = worker.journal.exclusive()
            for seq, attempt in attempts.items():
                if not attempt.stop:
                    log.warning("the lease is running out; ending the job in worker %d", worker.child.pid)
                    worker.journal.ask_stop(seq, attempt.lane, Stop.LEASE, now)
            if attempts and now >= self._end.kill_at:
                worker.child.kill()
            elif attempts:
                worker.child.signal(INTERRUPT_SIGNAL)
        return now + _LOOK_AGAIN_S
