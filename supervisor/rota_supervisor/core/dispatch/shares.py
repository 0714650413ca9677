"""Which of a job's runs each of the free workers gets."""

from __future__ import annotations

import math

from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.store.run_records import Claim


def share_evenly(claims: list[Claim], rooms: dict[Worker, int]) -> dict[Worker, list[Claim]]:
    takers = sorted(list(rooms)[: len(claims)], key=rooms.__getitem__)
    shares = {}
    given = 0
    for index, worker in enumerate(takers):
        share = min(rooms[worker], math.ceil((len(claims) - given) / (len(takers) - index)))
        shares[worker] = claims[given : given + share]
        given += share
    return shares


class WorkerTimes:
    """For runs that must start at planned times. Those are microseconds, `offset` ahead of the monotonic clock."""

    def __init__(self, spec: JobSpec, rooms: dict[Worker, int], offset: int, length: int) -> None:
        self.shares: dict[Worker, list[Claim]] = {}
        self._rooms: dict[Worker, int] = {}
        self._lengths: dict[Worker, int] = {}
        self._free_at: dict[Worker, int] = {}
        for worker, room in rooms.items():
            # A run that had to wait for a thread would miss its time.
            if sharing := worker.sharing_for(spec):
                room = min(room, worker.places(sharing) - len(worker.claims))
            if room > 0:
                self._rooms[worker] = room
                self._lengths[worker] = own = 0 if sharing else length
                busy_until = round(worker.last_start_at * 10**6) + offset + own if worker.claims else 0
                self._free_at[worker] = busy_until

    def first_free(self, at: int) -> tuple[Worker | None, int]:
        """The worker that can start a run soonest from that time on, and when. It uses as few workers as it can."""
        best, best_at = None, 0
        for worker, free_at in self._free_at.items():
            if free_at <= at:
                return worker, at
            if best is None or free_at < best_at:
                best, best_at = worker, free_at
        return best, best_at

    def give(self, worker: Worker, claim: Claim, at: int) -> None:
        self.shares.setdefault(worker, []).append(claim)
        self._free_at[worker] = at + self._lengths[worker]
        if len(self.shares[worker]) == self._rooms[worker]:
            del self._free_at[worker]
