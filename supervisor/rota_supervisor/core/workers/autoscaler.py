"""How many workers each pool should have, and which ones to let go."""

from __future__ import annotations

import functools
import math

from rota_protocol.messages.model import State
from rota_supervisor.config.settings import Pool
from rota_supervisor.core.context import Context
from rota_supervisor.core.deadlines import Deadline
from rota_supervisor.core.dispatch.batch_size import BatchSizes
from rota_supervisor.core.dispatch.dispatcher import Dispatcher
from rota_supervisor.core.dispatch.extra_workers import ExtraWorkers
from rota_supervisor.core.dispatch.free_workers import most_shared_claims
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.workers.journal_reader import BATCH_TIMEOUT_S
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.messages import Want

# Long enough to learn that a burst is of short runs, which would be over before a new worker had started.
_GROW_AFTER_S = 0.025
_BACKLOG_S_PER_WORKER = 0.5
# For runs shorter than this the scheduler is the bottleneck, so another worker would not help.
_WORTH_A_WORKER_S = 0.0002
# A batch is of one job, so each waiting job takes a worker at least this long, however short its runs are.
_DISPATCH_S = 0.002
_JOBS_SAMPLED = 100


class Autoscaler:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        registry: Registry,
        dispatcher: Dispatcher,
        batch_sizes: BatchSizes,
        extra_workers: ExtraWorkers,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._dispatcher = dispatcher
        self._batch_sizes = batch_sizes
        self._extra_workers = extra_workers
        self._demand: dict[str, int] = {}
        self._wanted: Want | None = None

    def measure_demand(self, is_time: bool) -> None:
        """Part of the transaction, as it reads the store."""
        starved = self._dispatcher.starved
        if is_time:
            for pool in starved:
                jobs, weight = self._dispatcher.waiting_jobs(pool, _JOBS_SAMPLED)
                counts = self._context.store.history.counts_by_job(jobs)
                self._context.when_committed(counts, functools.partial(self._note_demand, pool, weight))
            self._registry.pools_need_sizing = True
        if self._demand:
            self._demand = {pool: demand for pool, demand in self._demand.items() if pool in starved}
        for pool in starved:
            workers = self._registry.current(pool)
            if sum(not worker.needs_recycling for worker in workers) < self._ceiling(pool, workers):
                self._context.deadlines.set_by(
                    Deadline.MEASURE_DEMAND, self._context.now.mono + _GROW_AFTER_S
                )

    def _ceiling(self, pool: str, workers: list[Worker]) -> int:
        busy = sum(1 for worker in workers if worker.claims and not worker.needs_recycling)
        return max(self._context.config.pools[pool].max, busy + self._dispatcher.extra_needed.get(pool, 0))

    def _note_demand(self, name: str, weight: float, counts_by_job: dict[str, dict[State, int]]) -> None:
        """Each job in the counts stands for `weight` jobs."""
        workers = self._registry.current(name)
        needed = 0.0
        needed_for_short = 0.0
        for job, counts in counts_by_job.items():
            limit = self._catalog.likely_concurrency(job)
            usual_s = self._batch_sizes.usual_s(job)
            ready = counts.get(State.READY, 0)
            if limit is not None:
                ready = max(0, min(ready, limit - counts.get(State.RUNNING, 0)))
            spec = self._catalog.runnable(job)
            if spec and spec.options.rate:
                starts, period_s = spec.options.rate[0]
                ready = min(ready, math.ceil(_GROW_AFTER_S * starts / period_s))
            if spec and (sharer := next((worker for worker in workers if worker.shares(spec)), None)):
                needed += ready / most_shared_claims(sharer, spec, self._batch_sizes)
            elif usual_s is None:
                needed += ready
            elif ready:
                work_s = ready * usual_s if usual_s > _WORTH_A_WORKER_S else 0.0
                needed_for_short += (work_s + _DISPATCH_S) / _BACKLOG_S_PER_WORKER
        stuck_since = self._context.now.mono - BATCH_TIMEOUT_S
        all_stuck = all(
            worker.needs_recycling or worker.dispatched_at is None or worker.dispatched_at < stuck_since
            for worker in workers
        )
        workers_needed = math.ceil(needed * weight) + int(needed_for_short * weight)
        self._demand[name] = max(workers_needed, all_stuck, self._dispatcher.extra_needed.get(name, 0))

    def resize(self) -> None:
        context = self._context
        self._registry.pools_need_sizing = False
        if not context.is_loaded or context.draining:
            return
        leaving = [
            w for w in self._registry.workers if w.generation < context.setup.generation and not w.gone
        ]
        sizes = {}
        needed = {}
        for name, pool in context.config.pools.items():
            sizes[name], spare = self._size(name, pool)
            leaving += spare
            if self._dispatcher.extra_needed.get(name) and self._extra_workers.is_stuck(
                workers := self._registry.current(name)
            ):
                needed[name] = len(workers) + 1
        # The new sizes go first, or the supervisor would replace those that are retired.
        if (wanted := Want(context.setup.generation, sizes, needed)) != self._wanted:
            self._wanted = wanted
            context.effects.append(wanted)
        for worker in leaving:
            if not worker.claims:
                self._registry.retire(worker)

    def _size(self, name: str, pool: Pool) -> tuple[int, list[Worker]]:
        workers = self._registry.current(name)
        idle_since = self._context.now.mono - pool.idle_timeout
        to_recycle = [worker for worker in workers if worker.needs_recycling]
        unused = [w for w in workers if not w.claims and w.idle_since <= idle_since and w not in to_recycle]
        in_use = len(workers) - len(to_recycle) - len(unused)
        target = max(pool.min, min(self._ceiling(name, workers), in_use + self._demand.get(name, 0)))
        if self._context.imports_fail(name):
            return max(target, len(workers)), []
        # A worker that needs recycling stays until its replacement is up, in case the code on disk no longer imports.
        spare = ([worker for worker in to_recycle if not worker.claims] + unused)[
            : max(0, len(workers) - target)
        ]
        return target + sum(worker not in spare for worker in to_recycle), spare
