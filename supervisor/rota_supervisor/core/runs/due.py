"""Putting timers in line.

Claiming a run takes a commit, which would make every timer that much late. So when workers are idle anyway, a
timer is claimed a few milliseconds ahead, and its worker waits for the moment. Until then it can be taken back.
"""

from __future__ import annotations

import math

from rota_supervisor.core.context import Context
from rota_supervisor.core.workers.registry import Registry

LEAD_S = 0.004
_TIMERS_PER_TURN = 2000


class DueRuns:
    def __init__(self, context: Context, registry: Registry) -> None:
        self._context, self._registry = context, registry
        # A timer that could not go ahead is next looked at when it is due.
        self._tried_for = -math.inf

    def wake_at(self) -> float:
        due = self._context.runs_due
        return due if due == self._tried_for else due - self._context.lead_s

    def admit(self) -> None:
        context, changes, now = self._context, self._context.store.changes, self._context.now.wall
        context.runs_due, changes.earliest_due = min(context.runs_due, changes.earliest_due), math.inf
        if self.wake_at() > now:
            return
        lead_s = context.lead_s if self._every_pool_has_time() else 0.0
        if context.runs_due <= now + lead_s:
            due = context.store.queue.admit(now, _TIMERS_PER_TURN, lead_s)
            context.runs_due = math.inf if due is None else due
        if context.runs_due <= now + context.lead_s:
            self._tried_for = context.runs_due

    def _every_pool_has_time(self) -> bool:
        pools = (self._registry.current(pool) for pool in self._context.config.pools)
        return all(not workers or any(not worker.claims for worker in workers) for workers in pools)
