"""Which workers can take runs now, and how many of a job's runs each can take."""

from __future__ import annotations

from typing import NamedTuple

from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.dispatch.batch_size import BatchSizes
from rota_supervisor.core.workers.worker import Sharing, Worker


class Available(NamedTuple):
    # The last used come first, so that the others reach their `idle_timeout`.
    idle: list[Worker]
    with_free_slots: list[Worker]
    # These are on the last run of a batch, or have runs in threads that are about to end.
    nearly_free: list[Worker]


def available(context: Context, pool: str, workers: list[Worker]) -> Available:
    now = context.now.mono
    found = Available([], [], [])
    for worker in workers:
        if worker.is_silent(now):
            continue
        if not worker.claims:
            kind = found.idle
        elif worker.free_places and not worker.is_stopping:
            kind = found.nearly_free if worker.is_full else found.with_free_slots
        elif worker.nearly_free_at == now and not worker.is_stopping:
            kind = found.nearly_free
        else:
            continue
        # While imports fail no replacement can start, so a worker that needs recycling is used still.
        if not worker.needs_recycling or (worker.has_journal and context.imports_fail(pool)):
            kind.append(worker)
    if len(found.idle) > 1:
        found.idle.sort(key=lambda worker: -worker.idle_since)
    return found


def within_max(context: Context, pool: str, workers: list[Worker]) -> list[Worker]:
    """Those that may take any run. A worker whose job waits counts towards `max` like any other."""
    room = context.config.pools[pool].max - sum(1 for worker in workers if worker.claims)
    if room < 0:
        return []
    idle, with_free_slots, nearly_free = available(context, pool, workers)
    return idle[:room] + with_free_slots or nearly_free


def room_for(worker: Worker, spec: JobSpec, batch_sizes: BatchSizes) -> int:
    if batch_sizes.must_run_alone(spec.name):
        return 0 if worker.claims else 1
    if sharing := worker.sharing_for(spec):
        may_join = not worker.claims or (worker.sharing is sharing and _may_share(worker, spec, batch_sizes))
        return max(0, most_shared_claims(worker, spec, batch_sizes) - len(worker.claims)) if may_join else 0
    size = batch_sizes.batch_size(spec.name) if spec.options.rerun_lost else 1
    if not worker.claims:
        return size
    # The next batch may queue behind the last run of this one, so that the worker never waits for a commit.
    is_same_job = all(claim.job == spec.name for claim in worker.claims.values())
    return size if size > 1 and is_same_job and not worker.together else 0


def most_shared_claims(worker: Worker, spec: JobSpec, batch_sizes: BatchSizes) -> int:
    """A batch of short runs may wait in the worker for its threads, which would otherwise wait for each commit."""
    sharing = worker.sharing_for(spec)
    if sharing is Sharing.THREADS:
        return worker.threads + max(batch_sizes.batch_size(spec.name) - 1, worker.ending_soon.runs)
    return worker.places(sharing)


def _may_share(worker: Worker, spec: JobSpec, batch_sizes: BatchSizes) -> bool:
    """A job has workers of its own if its runs may not run again, or if stopping one has lately taken a kill."""
    other = next(iter(worker.claims.values())).job
    if spec.options.rerun_lost and not batch_sizes.is_kept_apart(spec.name):
        return worker.options[other].rerun_lost > 0 and not batch_sizes.is_kept_apart(other)
    return other == spec.name and all(claim.job == other for claim in worker.claims.values())
