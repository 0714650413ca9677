"""Suspending a run until one of its waits can end, and waking it then.

A run that is woken for nothing only suspends again, so it is enough that no wake-up is missed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from rota_protocol.errors import Refused
from rota_protocol.messages.model import State
from rota_protocol.messages.steps import StepKind
from rota_supervisor.core.context import Context
from rota_supervisor.core.runs import transitions
from rota_supervisor.core.runs.transitions import Settlement
from rota_supervisor.store.run_records import RunRow
from rota_supervisor.store.workflows import Cascade, Spread, WaitRow


def can_end(wait: WaitRow, now: float) -> bool:
    step = wait.step
    if step.kind in (StepKind.CALL, StepKind.GATHER):
        return not wait.is_busy
    return wait.message is not None or (step.until is not None and step.until <= now)


class Wakes:
    def __init__(self, context: Context) -> None:
        self._context = context
        # The runs for which this turn may have brought what they wait for.
        self.to_check: set[int] = set()

    def begin_transaction(self) -> None:
        self.to_check.clear()

    def plan(self, suspended: Sequence[Settlement]) -> None:
        """Each is scheduled for the first of its waits' times, and else stays blocked."""
        workflows = self._context.store.workflows
        waits = self._by_run([one.claim.id for one in suspended])
        changed = []
        for one in suspended:
            steps = [wait.step for wait in waits[one.claim.id]]
            for step in steps:
                if step.is_awaited != (step.position in (one.awaits or ())):
                    step.is_awaited = not step.is_awaited
                    changed.append(step)
            awaited = [step for step in steps if step.is_awaited]
            times = [step.until for step in awaited if step.until is not None]
            if times or not awaited:
                one.state, one.due = State.SCHEDULED, min(times, default=one.ended)
            # What it waits for may have come while its attempt was ending.
            if any(step.kind is not StepKind.SLEEP for step in awaited):
                self.to_check.add(one.claim.id)
        workflows.save(changed)

    def note_ended(self, parents: Iterable[int | None], workflows: Collection[int]) -> None:
        """Runs have ended: children of those parents, and those that have steps. No child outlives its parent."""
        self.to_check.update(filter(None, parents))
        if workflows:
            store = self._context.store.workflows
            busy = {wait.step.run for wait in store.waits(workflows) if wait.step.children}
            if busy:
                store.save_cascades([Cascade(run, Spread.CANCEL, 0) for run in sorted(busy)])

    def finish(self) -> None:
        """The lock comes first: of two nodes that each bring a part of what a run waits for, the second sees both."""
        if not self.to_check:
            return
        store, now = self._context.store, self._context.now.wall
        runs = store.history.runs(self.to_check, lock=True).get()
        self.to_check.clear()
        if suspended := [run.id for run in runs.values() if transitions.is_suspended(run)]:
            waits = store.workflows.waits(suspended)
            ready = {wait.step.run for wait in waits if wait.step.is_awaited and can_end(wait, now)}
            store.queue.apply(transitions.wake([runs[run_id] for run_id in sorted(ready)], now))

    def reschedule(self, run: RunRow, due: float) -> None:
        """Moves the end of the sleep, or the timeout, that would wake a suspended run."""
        steps = [wait.step for wait in self._by_run([run.id])[run.id] if wait.step.is_awaited]
        if not (timed := [step for step in steps if step.until is not None]):
            raise Refused(f"run {run.id} waits for its children or a message, and has no time to move")
        first = min(timed, key=lambda step: step.until or 0.0)
        first.until = due
        self._context.store.workflows.save([first])
        self._context.store.queue.apply(transitions.reschedule(run, min(step.until or 0.0 for step in timed)))
        self.to_check.add(run.id)

    def _by_run(self, runs: Collection[int]) -> defaultdict[int, list[WaitRow]]:
        found = defaultdict(list)
        for wait in self._context.store.workflows.waits(runs):
            found[wait.step.run].append(wait)
        return found
