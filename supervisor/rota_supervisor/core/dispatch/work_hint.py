"""Telling the other nodes of a cluster when this one leaves work that they could start."""

from __future__ import annotations

from collections.abc import Collection

from rota_supervisor.core.context import Context
from rota_supervisor.core.dispatch.ready_jobs import ReadyJobs
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.store.cluster import Hint


class WorkHint:
    def __init__(self, context: Context, catalog: Catalog, ready: ReadyJobs) -> None:
        self._context = context
        self._catalog = catalog
        self._ready = ready
        self._with_new_runs: set[str] = set()
        self._with_new_room: set[str] = set()
        self._was_sent = False

    def note_new_runs(self, jobs: Collection[str]) -> None:
        self._with_new_runs.update(jobs)

    def note_new_room(self, job: str) -> None:
        self._with_new_room.add(job)

    def send_if_needed(self, has_locked_unused_runs: bool) -> None:
        """At the end of a turn. Runs that the store has not yet confirmed as ready count as left."""
        store = self._context.store
        if store.cluster:
            self._was_sent = has_locked_unused_runs or bool(store.summary.expected) or self._has_left_work()
            if self._was_sent:
                store.cluster.tell(Hint.WORK)
        self._with_new_runs.clear()
        self._with_new_room.clear()

    def note_commit(self) -> None:
        """A hint that went with the commit covers the runs that came to light with it."""
        if self._was_sent:
            self._with_new_runs.clear()

    def _has_left_work(self) -> bool:
        startable = self._with_new_runs | self._with_new_room
        if any(job in self._ready or not self._catalog.runnable(job) for job in startable):
            return True
        # The node whose run will make room under a limit must know that another run waits for it.
        return not self._with_new_runs.isdisjoint(self._ready.at_limit)
