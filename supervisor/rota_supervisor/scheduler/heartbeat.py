"""Showing the supervisor that the scheduler makes progress. In a cluster each heartbeat carries the lease."""

from __future__ import annotations

import threading
import time

from rota_protocol.system import threads
from rota_protocol.system.framed_socket import FramedSocket
from rota_supervisor.core.context import log
from rota_supervisor.messages import Alive, LeaseEnd, ToScheduler
from rota_supervisor.store.cluster import Cluster

_HEARTBEAT_EVERY_S = 0.5
_DISK_WAIT_HEARTBEAT_EVERY_S = 2.0
# A new scheduler would wait for the same disk, so one that is slow is no reason to replace this one.
_LONGEST_DISK_WAIT_S = 120.0


class Heartbeat:
    """It beats only when the loop, or the store inside it, makes progress or waits for the disk."""

    def __init__(self, link: FramedSocket[ToScheduler]) -> None:
        self._link = link
        self._sent_at = 0.0
        self.cluster: Cluster | None = None
        self._lease: LeaseEnd | None = None
        self.waits_for_disk = False
        threads.start(self._beat_while_waiting, log.critical)

    def beat(self) -> None:
        lease = self.cluster.lease if self.cluster else None
        if (now := time.monotonic()) >= self._sent_at + _HEARTBEAT_EVERY_S or lease != self._lease:
            self._sent_at = now
            self._lease = lease
            self._link.send(Alive(lease))

    def _beat_while_waiting(self) -> None:
        while not threading.Event().wait(_DISK_WAIT_HEARTBEAT_EVERY_S):
            if self.waits_for_disk and time.monotonic() < self._sent_at + _LONGEST_DISK_WAIT_S:
                self._link.send(Alive())
