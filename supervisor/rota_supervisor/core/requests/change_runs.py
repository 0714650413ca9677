"""Answering requests that cancel, retry or reschedule runs."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

from rota_protocol.errors import NotFound, Refused
from rota_protocol.jobs.submit_checks import due_time
from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, WAITING, State
from rota_protocol.values.text import counted
from rota_supervisor.core.context import Context, NotYet
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.jobs.recurrence import Recurrence, no_room
from rota_supervisor.core.limits.starts import Starts
from rota_supervisor.core.requests.recall import Recall
from rota_supervisor.core.runs import lookup, transitions
from rota_supervisor.core.runs.completion import Completion
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workflows.wakes import Wakes
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import RunRow, WaitReason
from rota_supervisor.store.workflows import Cascade, Spread

# Clients get times rounded to microseconds.
_SAME_TIME_S = 1e-4
# Whether there was anything to cancel.
Cancelled = bool | Refused | NotYet


class RunChanges:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        registry: Registry,
        recall: Recall,
        completion: Completion,
        recurrence: Recurrence,
        starts: Starts,
        wakes: Wakes,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._recall = recall
        self._completion = completion
        self._recurrence = recurrence
        self._starts = starts
        self._wakes = wakes

    def cancel(self, cancels: list[requests.Cancel]) -> Later[list[Cancelled]]:
        """Where two name the same waiting run, the second finds it cancelled already."""
        of_ids = [one for one in cancels if one.id is not None and one.unique is None]
        ids = [one.id or 0 for one in of_ids]
        of_names = [one for one in cancels if one.unique is not None and one.id is None]
        names = [one.unique or "" for one in of_names]
        with_id = self._recall.by_id(dict.fromkeys(ids)) if ids else Later.of({})
        with_id_cancelled = with_id.then(functools.partial(self._cancel_by_id, of_ids))
        with_name = self._recall.unstarted(dict.fromkeys(names)) if names else Later.of({})

        def answers(_: object) -> list[Cancelled]:
            by_id = iter(with_id_cancelled.get())
            by_name = iter(self._cancel_by_name(of_names, with_name.get()))
            return [
                Refused("give either a run's id or its unique name")
                if (one.id is None) == (one.unique is None)
                else next(by_name if one.id is None else by_id)
                for one in cancels
            ]

        return (with_id_cancelled if ids else with_name).then(answers)

    def _cancel_by_id(
        self, cancels: list[requests.Cancel], found: dict[int, RunRow | NotFound | NotYet]
    ) -> list[Cancelled]:
        chosen: dict[int, RunRow] = {}
        answers: list[Cancelled] = []
        for request in cancels:
            run = found[request.id or 0]
            if isinstance(run, RunRow) and (refusal := _unexpected(run, request)):
                answers.append(refusal)
            elif isinstance(run, RunRow):
                answers.append(
                    run.state is State.RUNNING or (run.state not in FINAL and run.id not in chosen)
                )
                chosen[run.id] = run
            else:
                answers.append(run)
        self._ask_to_cancel([run for run in chosen.values() if run.state is State.RUNNING])
        self._completion.cancel([run for run in chosen.values() if run.state in WAITING])
        return answers

    def _cancel_by_name(
        self, cancels: list[requests.Cancel], found: dict[str, list[RunRow] | NotYet]
    ) -> list[Cancelled]:
        chosen: list[RunRow] = []
        answers: list[Cancelled] = []
        for request in cancels:
            if isinstance(runs := found[name := request.unique or ""], NotYet):
                answers.append(runs)
            elif refusals := [refusal for run in runs if (refusal := _unexpected(run, request))]:
                answers.append(refusals[0])
            else:
                answers.append(bool(runs))
                chosen += runs
                found[name] = []
        self._completion.cancel(chosen)
        return answers

    def cancel_all(self, ids: list[int]) -> int:
        """Whatever their states are by now. Returns how many had not ended."""
        found = self._recall.by_id(ids).get()
        runs = [run for run in found.values() if isinstance(run, RunRow)]
        # A worker that does not respond is treated as if it had started all that it was given.
        if in_doubt := [run_id for run_id, run in found.items() if isinstance(run, NotYet)]:
            runs += self._context.store.history.runs(in_doubt, lock=True).get().values()
        self._ask_to_cancel([run for run in runs if run.state is State.RUNNING])
        self._completion.cancel([run for run in runs if run.state in WAITING])
        return sum(run.state not in FINAL for run in runs)

    def _ask_to_cancel(self, running: Sequence[RunRow]) -> None:
        if running:
            self._context.store.queue.apply(transitions.ask_to_cancel(running))
            if len(self._registry.note_cancelled({run.id for run in running})) < len(running):
                self._context.tell_others(Hint.CANCEL)

    def retry(self, request: requests.RetryRun) -> None:
        run = lookup.existing_run(self._context, request.id, lock=True)
        if refusal := _unexpected(run, request):
            raise refusal
        if run.state in (State.BLOCKED, State.READY) and self._starts.reopen(run):
            return
        if not _can_be_retried(run):
            raise Refused(f"run {run.id} is {run.state}; only a failed or cancelled run can be retried")
        if not self._retry([run]):
            raise no_room(run.job)

    def retry_all(self, ids: list[int], states: Sequence[State]) -> tuple[int, int]:
        """Those that are still in one of the states. Returns how many were retried, and how many found no room."""
        found = self._context.store.history.runs(ids, lock=True).get()
        runs = [run for _, run in sorted(found.items()) if run.state in states and _can_be_retried(run)]
        retried = self._retry(runs)
        return retried, len(runs) - retried

    def _retry(self, runs: list[RunRow]) -> int:
        queue, now = self._context.store.queue, self._context.now.wall
        if in_back_off := [run for run in runs if run.state is State.SCHEDULED]:
            queue.apply(transitions.wake(in_back_off, now))
        retried = len(in_back_off)
        ended: defaultdict[tuple[str, bool], list[RunRow]] = defaultdict(list)
        for run in runs:
            if run.state in FINAL:
                ended[run.job, bool(run.occurrence)].append(run)
        for (job, of_occurrences), own in sorted(ended.items()):
            if of_occurrences:
                retried += self._recurrence.retry(job, own)
            else:
                life_s = self._catalog.options(job).expires
                queue.apply(transitions.retry([(run, None) for run in own], now, life_s))
                retried += len(own)
        if workflows := [run for run in runs if run.steps and run.state in FINAL]:
            self._retry_children(workflows)
        return retried

    def _retry_children(self, runs: list[RunRow]) -> None:
        """A failure that the run caught, and went on from, stands: later steps rest on it."""
        store = self._context.store
        now_stored = store.history.runs([run.id for run in runs]).get()
        cascades = []
        for run in runs:
            if now_stored[run.id].state not in FINAL:
                reopened, standing = store.workflows.reopen(run.id)
                # A run that a standing failure may end again would only cancel its other children once more.
                if reopened or not standing or run.state is State.CANCELLED:
                    cascades.append(Cascade(run.id, Spread.RETRY, 0))
        store.workflows.save_cascades(cascades)

    def reschedule(self, request: requests.Reschedule) -> None:
        due = due_time(self._context.now.wall, request.delay, request.at)
        run = self._recall.by_id([request.id]).get()[request.id]
        if not isinstance(run, RunRow):
            raise run
        if refusal := _unexpected(run, request):
            raise refusal
        if run.state not in WAITING:
            raise Refused(f"run {run.id} is {run.state}; only a waiting run can be rescheduled")
        if run.waits_for is WaitReason.EARLIER_OCCURRENCE:
            raise Refused(
                f"run {run.id} waits its turn behind an earlier occurrence, and has no time to move"
            )
        if transitions.is_suspended(run):
            return self._wakes.reschedule(run, due)
        self._context.store.queue.apply(transitions.reschedule(run, due))


def _unexpected(run: RunRow, request: requests.RunChange) -> Refused | None:
    if request.expected_state not in (None, run.state):
        return Refused(
            f"run {run.id} is {run.state} by now, and not {request.expected_state}; nothing was changed"
        )
    if request.expected_attempts not in (None, run.attempts):
        attempts = counted(run.attempts, "attempt")
        return Refused(
            f"run {run.id} has had {attempts} by now, and not {request.expected_attempts}; nothing was changed"
        )
    if request.expected_due is not None and not abs(run.due - request.expected_due) < _SAME_TIME_S:
        return Refused(f"run {run.id} is due at another time by now; nothing was changed")
    return None


def _can_be_retried(run: RunRow) -> bool:
    is_in_back_off = run.state is State.SCHEDULED and run.attempts > 0 and not transitions.is_suspended(run)
    return is_in_back_off or run.state in (State.FAILED, State.CANCELLED)
