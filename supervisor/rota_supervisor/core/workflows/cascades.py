"""Carrying a cancel, a retry or a pruning down to a run's children, a bounded number in each turn.

Each is a stored row, so any scheduler goes on with it. A child's own change stores the cascade for the next level.
"""

from __future__ import annotations

from rota_protocol.messages.model import State
from rota_supervisor.core.context import Context
from rota_supervisor.core.requests.change_runs import RunChanges
from rota_supervisor.core.runs import transitions
from rota_supervisor.core.workflows.reads import LAST_ID
from rota_supervisor.core.workflows.wakes import Wakes
from rota_supervisor.store.workflows import Cascade, Spread

RUNS_PER_TURN = 1000
# What a cascade costs by itself, counted in runs. On PostgreSQL that is a few round trips.
_OWN_COST = 100


class Cascades:
    def __init__(self, context: Context, changes: RunChanges, wakes: Wakes) -> None:
        self._context = context
        self._changes = changes
        self._wakes = wakes

    def look(self) -> None:
        """For when the store may have some that this scheduler has not heard of."""
        store = self._context.store

        def note(found: list[Cascade]) -> None:
            store.summary.has_cascades |= bool(found)

        self._context.when_read(store.workflows.cascades(1), note)

    def advance(self) -> None:
        context, store = self._context, self._context.store
        room = RUNS_PER_TURN
        while store.summary.has_cascades and room > 0 and context.is_loaded:
            context.finish_reads()
            if not (found := store.workflows.cascades(1).get()):
                store.summary.has_cascades = False
                return
            cascade = found[0]
            ids = self._step(cascade, room)
            if len(ids) < room:
                store.workflows.save_cascades([], [cascade.run])
            else:
                store.workflows.save_cascades([cascade._replace(after=ids[-1])])
            room -= len(ids) + _OWN_COST

    def finish(self) -> None:
        if self._context.store.summary.has_cascades and self._context.is_loaded:
            self._context.turn_again()

    def _step(self, cascade: Cascade, limit: int) -> list[int]:
        """Returns the children that it has looked at."""
        store, run = self._context.store, cascade.run
        if cascade.action == Spread.PRUNE:
            return self._prune(run, limit)
        is_retry = cascade.action == Spread.RETRY
        children = store.workflows.children(run, is_retry, cascade.after, LAST_ID, limit)
        ids = [child.id for child in children]
        if is_retry:
            steps = [wait.step for wait in store.workflows.waits([run])]
            failed = [
                child.id
                for child in children
                if child.state is not State.SUCCEEDED
                and any(step.first_child <= child.id <= step.last_child for step in steps)
            ]
            self._changes.retry_all(failed, [State.FAILED, State.CANCELLED])
        elif ids:
            self._changes.cancel_all(ids)
        self._wakes.to_check.add(run)
        return ids

    def _prune(self, run: int, limit: int) -> list[int]:
        """A child that has not ended yet becomes a root, and is pruned by its own age."""
        store = self._context.store
        if unended := [child.id for child in store.workflows.children(run, False, 0, LAST_ID, limit)]:
            store.queue.apply(transitions.detach(store.history.runs(unended, lock=True).get().values()))
            self._changes.cancel_all(unended)
        if ended := store.workflows.children(run, True, 0, LAST_ID, limit - len(unended)):
            store.history.delete(ended)
        return [*unended, *(child.id for child in ended)]
