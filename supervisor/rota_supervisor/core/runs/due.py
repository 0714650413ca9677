"""Putting timers in line.

Claiming a run takes a commit, which would make every timer that much late. So when workers are idle anyway, a
timer is claimed a few milliseconds ahead, and its worker waits for the moment. Until then it can be taken back.
"""

from __future__ import annotations

from rota_supervisor.core.context import Context
from rota_supervisor.core.workers.registry import Registry

LEAD_S = 0.004
_TIMERS_PER_TURN = 2000


class DueRuns:
    def __init__(self, context: Context, registry: Registry) -> None:
        self._context = context
        self._registry = registry
        # The due time of a timer that could not go ahead of its time, and is next looked at when it is due.
        self._tried_for: float | None = None

    def wake_at(self) -> float | None:
        due = self._context.runs_due.at
        return due if due is None or due == self._tried_for else due - self._context.lead_s

    def note_new_timers(self) -> None:
        summary = self._context.store.summary
        self._context.runs_due.set_by(summary.earliest_due)
        summary.earliest_due = None

    def admit(self) -> None:
        context, now = self._context, self._context.now.wall
        self.note_new_timers()
        if (wake_at := self.wake_at()) is None or wake_at > now:
            return
        lead_s = context.lead_s if self._every_pool_has_time() else 0.0
        if context.runs_due.is_reached(now + lead_s):
            context.runs_due.at = None
            context.store.summary.changes += 1
            context.when_read(
                context.store.queue.admit(now, _TIMERS_PER_TURN, lead_s), self._note_next, changes_runs=True
            )
        else:
            self._note_next(None)

    def _note_next(self, due: float | None) -> None:
        context = self._context
        context.runs_due.set_by(due)
        if context.runs_due.is_reached(context.now.wall + context.lead_s):
            self._tried_for = context.runs_due.at

    def _every_pool_has_time(self) -> bool:
        pools = (self._registry.current(pool) for pool in self._context.config.pools)
        return all(not workers or any(not worker.claims for worker in workers) for workers in pools)
