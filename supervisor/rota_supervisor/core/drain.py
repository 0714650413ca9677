"""Winding down: the whole node at a stop, and reminder loops that should not go on."""

from __future__ import annotations

from collections.abc import Iterable

from rota_supervisor.config.job_kinds import (
    JobKind,
)
from rota_supervisor.core.context import Context, log
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.reports import status
from rota_supervisor.core.requests.waiters import Waiters
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.messages import Drained

_REPORT_EVERY_S = 10.0


class Drain:
    def __init__(self, context: Context, registry: Registry, waiters: Waiters) -> None:
        self._context = context
        self._registry = registry
        self._waiters = waiters
        self._had_no_claims_at_commit = False
        self._report_at = context.now.mono

    def begin(self, force: bool) -> None:
        self._context.draining = True
        self._context.forced = force
        self._registry.begin_drain()
        self._waiters.expire_callers()

    def note_commit(self) -> None:
        self._had_no_claims_at_commit = not any(worker.claims for worker in self._registry.workers)

    def follow(self, knows_claims: bool) -> None:
        context = self._context
        if self._had_no_claims_at_commit or (not knows_claims and self._can_leave_unstored()):
            context.effects.append(Drained())
        elif context.now.mono >= self._report_at and (
            awaited := status.awaited_by_drain(context, self._registry)
        ):
            self._report_at = context.now.mono + _REPORT_EVERY_S
            log.info("draining: waiting for %s", awaited)

    def _can_leave_unstored(self) -> bool:
        """If the stop is forced, outcomes that cannot be stored wait in the journals for the next start."""
        workers = self._registry.workers
        if self._context.forced:
            return not any(w.journal and not w.gone and w.journal.executing() for w in workers)
        return not any(w.journal and w.journal.horizon for w in workers)


def wind_up_reminders(context: Context, catalog: Catalog, workers: Iterable[Worker]) -> None:
    """A reminder loop could go on for ever, so it is told when its job is disabled or its code superseded."""
    for worker in workers:
        if not (worker.claims and worker.journal):
            continue
        is_superseded = worker.generation != context.setup.generation
        for seq, executing in worker.journal.executing().items():
            spec = catalog.known.get(worker.claims[seq].job) if seq in worker.claims else None
            if (
                spec
                and spec.kind is JobKind.REMINDER
                and (is_superseded or context.store.jobs.state(spec.name).terminating)
            ):
                worker.journal.ask_wind_up(seq, executing.lane)
