"""Stopping a node: drain, force once the grace is over, then tell the children to exit, in order."""

from __future__ import annotations

import math
import time

from rota_supervisor import messages
from rota_supervisor.tree.children.child_processes import log
from rota_supervisor.tree.children.gateways import Gateways
from rota_supervisor.tree.children.single_child import SingleChild
from rota_supervisor.tree.children.workers import Workers
from rota_supervisor.tree.services.services import Services


class Shutdown:
    def __init__(
        self, scheduler: SingleChild, workers: Workers, gateways: Gateways, services: Services
    ) -> None:
        self._scheduler = scheduler
        self._workers = workers
        self._gateways = gateways
        self._services = services
        # The last drain message sent to the scheduler. A replacement scheduler gets it too.
        self.drain: messages.Drain | None = None
        # Nothing more will be recorded, so the children can go.
        self.is_closing = False
        self._force_at = math.inf

    def begin(self, grace_s: float | None) -> None:
        """Asking again can only shorten the grace."""
        if grace_s is not None:
            self._force_at = min(self._force_at, time.monotonic() + grace_s)
        if self.drain is None:
            self.drain = messages.Drain()
            self._scheduler.send(self.drain)

    def advance(self, has_served: bool) -> float:
        """Returns when to look again."""
        drain = self.drain
        workers = self._workers.all.values()
        assert drain
        is_executing = any(worker.journal.executing() for worker in workers)
        if not drain.force and time.monotonic() >= self._force_at:
            if is_executing:
                log.warning("ending the jobs that are still running; they run again at the next start")
            drain.force = True
            self._scheduler.send(drain)
        # Outcomes that no scheduler could store wait in the journals for the next start.
        if not has_served or (self._scheduler.keeps_failing and (drain.force or not is_executing)):
            self.is_closing = True
        for worker in workers:
            if not worker.is_announced:
                worker.kill()
            elif self.is_closing:
                worker.child.request_exit()
        if self.is_closing:
            # Jobs may need services, services the gateways, and gateways the scheduler for their last writes.
            if not workers:
                self._services.stop()
            if not self._services.instances:
                self._gateways.stop()
                if not workers and not any(gateway.child for gateway in self._gateways.children.values()):
                    self._scheduler.stop()
            return time.monotonic() + 0.01
        return math.inf if drain.force else self._force_at
