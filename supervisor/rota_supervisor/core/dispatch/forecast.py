"""Foreseeing which runs a turn will hand out, before the store has answered anything."""

from __future__ import annotations

import math

from rota_supervisor.core.context import Context
from rota_supervisor.core.dispatch import free_workers
from rota_supervisor.core.dispatch.batch_size import BatchSizes
from rota_supervisor.core.dispatch.ready_jobs import ReadyJobs
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.store.run_records import Wanted

_MOST_JOBS = 256


class Forecast:
    def __init__(self, context: Context, catalog: Catalog, ready: ReadyJobs, batch_sizes: BatchSizes) -> None:
        self._context = context
        self._catalog = catalog
        self._ready = ready
        self._batch_sizes = batch_sizes

    def wanted(self, pool: str, free: list[Worker]) -> list[Wanted]:
        """The first jobs share the free workers. Each further one gets one run, in case the first have few."""
        # One more job than there are places for, in case one turns out to have no ready run.
        most = min(_MOST_JOBS, 1 + sum(max(1, worker.most_new_runs) for worker in free))
        expected = self._context.store.summary.expected
        ranks: dict[str, tuple[int, float]] = {job: rank for rank, job in self._ready.first(pool, most)}
        for job, (negated_priority, _) in expected.items():
            if (spec := self._catalog.runnable(job)) and spec.options.pool == pool:
                end_of_line = (negated_priority, math.inf)
                ranks[job] = min(self._ready.rank(job) or end_of_line, end_of_line)
        jobs = sorted(ranks, key=ranks.__getitem__)[:most]
        wanted = []
        for index, job in enumerate(jobs):
            if (spec := self._catalog.runnable(job)) is None:
                continue
            limit = 1
            if index < len(free):
                able = (worker for worker in free if worker.can_do(spec.work))
                rooms = sorted(free_workers.room_for(worker, spec, self._batch_sizes) for worker in able)
                limit = max(1, sum(rooms[-math.ceil(len(free) / len(jobs)) :]))
            start = min(rank for rank in (self._ready.rank(job), expected.get(job)) if rank)
            wanted.append(Wanted(job, limit, self._catalog.likely_concurrency(job), start=start))
        return wanted
