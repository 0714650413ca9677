"""Which jobs have ready runs, best first in each pool. It is only a hint of where to look: the store decides."""

from __future__ import annotations

import heapq
from collections import defaultdict

from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.limits.pauses import Pauses
from rota_supervisor.store.run_records import Rank

# The rank of a job's best ready run, and the job.
Head = tuple[Rank, str]

_ROUNDING_S = 5e-7


class ReadyJobs:
    def __init__(self, catalog: Catalog, pauses: Pauses) -> None:
        self._pauses = pauses
        self._catalog = catalog
        self._ranks: dict[str, Rank] = {}
        # A heap for each pool. An entry whose rank is no longer the job's is dropped when it comes to the top.
        self._heaps: defaultdict[str, list[Head]] = defaultdict(list)
        # The jobs whose ready runs wait for room under `concurrency`.
        self.at_limit: dict[str, Rank] = {}
        # The jobs that no node has, and whose ready runs must give up their keys.
        self.absent: set[str] = set()
        # The jobs that are paused or absent, and whose ready runs may hold limits.
        self.held_back: set[str] = set()
        # The jobs that are passed over until a time on the monotonic clock, and their ranks.
        self._deferred: dict[str, tuple[float, Rank]] = {}

    def __contains__(self, job: str) -> bool:
        return job in self._ranks

    def reset(self, heads: dict[str, Rank]) -> None:
        for known in (self._ranks, self._heaps, self.at_limit, self.absent, self.held_back, self._deferred):
            known.clear()
        for job, rank in heads.items():
            self.offer(job, rank)

    def offer(self, job: str, rank: Rank) -> None:
        spec = self._catalog.runnable(job)
        # The store is searched from this rank on, so it must not lie after the runs that `concurrency` holds back.
        rank = min(rank, self.at_limit.get(job, rank))
        if spec is None:
            if not self._catalog.is_present(job):
                self.held_back.add(job)
                if not self._catalog.options(job).ordered:
                    self.absent.add(job)
        elif self._pauses.of_job(job):
            self.held_back.add(job)
        elif deferred := self._deferred.get(job):
            self._deferred[job] = deferred[0], min(rank, deferred[1])
        elif job not in self._ranks or rank < self._ranks[job]:
            self._ranks[job] = rank
            heapq.heappush(self._heaps[spec.options.pool], (rank, job))

    def defer(self, job: str, rank: Rank, until: float) -> None:
        _, earlier = self._deferred.get(job, (until, rank))
        self._deferred[job] = until, min(rank, earlier, self._ranks.pop(job, rank))

    def end_deferrals(self, now: float) -> None:
        for job in [job for job, (until, _) in self._deferred.items() if until <= now + _ROUNDING_S]:
            self.offer(job, self._deferred.pop(job)[1])

    def next_deferral_end(self) -> float | None:
        return min(self._deferred.values())[0] if self._deferred else None

    def rank(self, job: str) -> Rank | None:
        return self._ranks.get(job) or self.at_limit.get(job)

    def best(self, pool: str) -> Head | None:
        heap = self._heaps[pool]
        while heap and self._ranks.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0] if heap else None

    def pop(self, pool: str) -> Head | None:
        if head := self.best(pool):
            heapq.heappop(self._heaps[pool])
            del self._ranks[head[1]]
        return head

    def first(self, pool: str, how_many: int) -> list[Head]:
        heads: list[Head] = []
        while len(heads) < how_many and (head := self.pop(pool)):
            heads.append(head)
        for rank, job in heads:
            self.offer(job, rank)
        return heads

    def sample(self, pool: str, most: int) -> tuple[list[str], float]:
        """Some of the pool's jobs, and about how many jobs each of them stands for."""
        heap = self._heaps[pool]
        jobs = dict.fromkeys(job for rank, job in heap[:most] if self._ranks.get(job) == rank)
        return list(jobs), max(1.0, len(heap) / most)
