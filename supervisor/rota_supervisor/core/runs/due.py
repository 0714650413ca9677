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

    def admit(self) -> None:
        context, now = self._context, self._context.now.wall
        summary, runs_due = context.store.summary, context.runs_due
        runs_due.set_by(summary.earliest_due)
        summary.earliest_due = None
        if (wake_at := self.wake_at()) is None or wake_at > now:
            return
        lead_s = context.lead_s if self._every_pool_has_time() else 0.0
        if runs_due.is_reached(now + lead_s):
            runs_due.at = context.store.queue.admit(now, _TIMERS_PER_TURN, lead_s)
        if runs_due.is_reached(now + context.lead_s):
            self._tried_for = runs_due.at

    def _every_pool_has_time(self) -> bool:
        pools = (self._registry.current(pool) for pool in self._context.config.pools)
        return all(not workers or any(not worker.claims for worker in workers) for workers in pools)
