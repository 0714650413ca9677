"""Answering requests that cancel, retry or reschedule runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from rota_protocol.errors import NotFound, Refused
from rota_protocol.jobs.submit_checks import due_time
from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, WAITING, State
from rota_supervisor.config.job_kinds import JobKind, kind_by_name
from rota_supervisor.core.context import Context, NotYet
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.jobs.recurrence import Recurrence
from rota_supervisor.core.requests.recall import Recall
from rota_supervisor.core.runs import lookup, transitions
from rota_supervisor.core.runs.completion import Completion
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import RunRow, WaitReason

# Whether there was anything to cancel.
Cancelled = bool | Refused | NotYet

_EVERY_RUN = 2**31 - 1


class RunChanges:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        registry: Registry,
        recall: Recall,
        completion: Completion,
        recurrence: Recurrence,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._recall = recall
        self._completion = completion
        self._recurrence = recurrence

    def cancel(self, cancels: list[requests.Cancel]) -> Later[list[Cancelled]]:
        """Where two name the same waiting run, the second finds it cancelled already."""
        ids = [one.id for one in cancels if one.id is not None and one.unique is None]
        names = [one.unique for one in cancels if one.unique is not None and one.id is None]
        with_id = self._recall.by_id(dict.fromkeys(ids)) if ids else Later.of({})
        with_id_cancelled = with_id.then(functools.partial(self._cancel_by_id, ids))
        with_name = self._recall.unstarted(dict.fromkeys(names)) if names else Later.of({})

        def answers(_: object) -> list[Cancelled]:
            by_id = iter(with_id_cancelled.get())
            by_name = iter(self._cancel_by_name(names, with_name.get()))
            return [
                Refused("give either a run's id or its unique name")
                if (one.id is None) == (one.unique is None)
                else next(by_name if one.id is None else by_id)
                for one in cancels
            ]

        return (with_id_cancelled if ids else with_name).then(answers)

    def _cancel_by_id(self, ids: list[int], found: dict[int, RunRow | NotFound | NotYet]) -> list[Cancelled]:
        chosen: dict[int, RunRow] = {}
        answers: list[Cancelled] = []
        for run in map(found.__getitem__, ids):
            if isinstance(run, RunRow):
                answers.append(
                    run.state is State.RUNNING or (run.state not in FINAL and run.id not in chosen)
                )
                chosen[run.id] = run
            else:
                answers.append(run)
        self._ask_to_cancel([run for run in chosen.values() if run.state is State.RUNNING])
        self._completion.cancel([run for run in chosen.values() if run.state in WAITING])
        return answers

    def _cancel_by_name(self, names: list[str], found: dict[str, list[RunRow] | NotYet]) -> list[Cancelled]:
        chosen: list[RunRow] = []
        answers: list[Cancelled] = []
        for name in names:
            if isinstance(runs := found[name], NotYet):
                answers.append(runs)
            else:
                answers.append(bool(runs))
                chosen += runs
                found[name] = []
        self._completion.cancel(chosen)
        return answers

    def cancel_job(self, request: requests.CancelJob) -> list[int]:
        """All in this one turn, so none of its runs can start meanwhile."""
        job = request.job
        if kind_by_name(job) is JobKind.NEXT_DELAY:
            raise Refused(f"{job} is Rota's own; disable the job whose delay it computes")
        self._recall.from_workers(
            [
                worker
                for worker in self._registry.workers
                if any(claim.job == job for claim in worker.claims.values())
            ]
        )
        cancelled = self._completion.cancel_job(job)
        running = self._context.store.history.ids(State.RUNNING, job, None, None, _EVERY_RUN)
        runs = self._context.store.history.runs(running, lock=True).get().values()
        self._ask_to_cancel(stopping := [run for run in runs if run.state is State.RUNNING])
        if len(stopping) < len(running):  # another node has just ended those attempts, and may try them again
            cancelled += self._completion.cancel_job(job)
        return sorted([*cancelled, *(run.id for run in stopping)], reverse=True)

    def _ask_to_cancel(self, running: Sequence[RunRow]) -> None:
        if running:
            self._context.store.queue.apply(transitions.ask_to_cancel(running))
            if len(self._registry.note_cancelled({run.id for run in running})) < len(running):
                self._context.tell_others(Hint.CANCEL)

    def retry(self, request: requests.RetryRun) -> None:
        run = lookup.existing_run(self._context, request.id, lock=True)
        now = self._context.now.wall
        if run.state is State.SCHEDULED and run.attempts:  # it is in its back-off
            self._context.store.queue.apply(transitions.reschedule(run, now))
        elif run.state not in (State.FAILED, State.CANCELLED):
            raise Refused(f"run {run.id} is {run.state}; only a failed or cancelled run can be retried")
        elif run.occurrence:
            self._recurrence.retry(run)
        else:
            self._context.store.queue.apply(
                transitions.retry(run, now, self._catalog.options(run.job).expires)
            )

    def reschedule(self, request: requests.Reschedule) -> None:
        due = due_time(self._context.now.wall, request.delay, request.at)
        run = self._recall.by_id([request.id]).get()[request.id]
        if not isinstance(run, RunRow):
            raise run
        if run.state not in WAITING:
            raise Refused(f"run {run.id} is {run.state}; only a waiting run can be rescheduled")
        if run.waits_for is WaitReason.EARLIER_OCCURRENCE:
            raise Refused(
                f"run {run.id} waits its turn behind an earlier occurrence, and has no time to move"
            )
        self._context.store.queue.apply(transitions.reschedule(run, due))
