"""Recording that attempts are over, and all that follows when a run ends."""

from __future__ import annotations

import functools
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, State
from rota_protocol.values import failures, times
from rota_protocol.values.text import first_line
from rota_supervisor.config.job_kinds import JobKind, kind_by_name, subject_of
from rota_supervisor.core.context import Context, log
from rota_supervisor.core.dispatch.dispatcher import Dispatcher
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.jobs.recurrence import Recurrence
from rota_supervisor.core.reports.metrics import Metrics
from rota_supervisor.core.reports.run_info import run_info
from rota_supervisor.core.requests.waiters import Waiters
from rota_supervisor.core.runs import lookup, on_failure, transitions
from rota_supervisor.core.runs.new_runs import RunWriter
from rota_supervisor.core.runs.transitions import Settlement
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.run_records import RunRow, Selection


class _Moved(NamedTuple):
    """A run that has ended, or whose attempt has."""

    id: int
    job: str
    occurrence: int | None
    state: State
    started: float | None
    ended: float
    error: bytes | None


class Completion:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        dispatcher: Dispatcher,
        recurrence: Recurrence,
        waiters: Waiters,
        writer: RunWriter,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._dispatcher = dispatcher
        self._recurrence = recurrence
        self._waiters = waiters
        self._writer = writer
        self.metrics = Metrics()

    def settle(self, settlements: list[Settlement]) -> None:
        if not settlements:
            return
        context, store = self._context, self._context.store
        # A run's `size` is 0 unless an earlier attempt has left something.
        may_have_output = [one.claim.id for one in settlements if one.output and one.claim.size]
        earlier_outputs = store.history.outputs(may_have_output) if may_have_output else {}
        store.queue.apply(transitions.settle(settlements, earlier_outputs))
        jobs = {one.claim.job for one in settlements}
        self._dispatcher.made_room(jobs)
        context.tell_others(Hint.ENDED)
        for job in jobs:
            own = settlements if len(jobs) == 1 else [one for one in settlements if one.claim.job == job]
            context.after_commit.append(functools.partial(self.metrics.add, job, own, context.now.wall))
        awaited = self._waiters.by_topic
        moved = []
        look_at_all = log.isEnabledFor(logging.DEBUG) or JobKind.NEXT_DELAY in map(kind_by_name, jobs)
        for one in settlements:
            claim = one.claim
            if one.state is not State.SUCCEEDED or claim.occurrence or claim.id in awaited or look_at_all:
                self._log(one)
                moved.append(
                    _Moved(
                        claim.id, claim.job, claim.occurrence, one.state, one.started, one.ended, one.error
                    )
                )
        self._follow_up(moved)

    def cancel(self, waiting: Sequence[RunRow]) -> None:
        self._follow_up(self._cancel(waiting))

    def cancel_job(self, job: str) -> list[int]:
        """Cancels all its waiting runs, and returns their ids."""
        moved: list[_Moved] = []
        # Another node may move a run into a state that has been passed already, so it ends on a pass that finds none.
        while True:
            before = len(moved)
            for state in (State.BLOCKED, State.SCHEDULED, State.READY):
                for runs in lookup.pages(self._context, Selection(job, [state])):
                    moved += self._cancel(runs)
            if len(moved) == before:
                break
        self._follow_up(moved)
        return [run.id for run in moved]

    def _cancel(self, waiting: Sequence[RunRow]) -> list[_Moved]:
        now = self._context.now.wall
        if waiting:
            self._context.store.queue.apply(transitions.cancel(waiting, now))
            self._context.tell_others(Hint.ENDED)
        return [_Moved(run.id, run.job, run.occurrence, State.CANCELLED, None, now, None) for run in waiting]

    def announce(self, run_ids: Collection[int]) -> None:
        """Answers those who wait for these runs, if they have ended."""
        for run in self._context.store.history.runs(run_ids).values() if run_ids else ():
            if run.state in FINAL:
                self._waiters.answer(run.id, requests.encode(run_info(lookup.whole(self._context, run))))

    def _follow_up(self, moved: list[_Moved]) -> None:
        if not moved:
            return
        self.announce([run.id for run in moved if run.state in FINAL and run.id in self._waiters.by_topic])
        failed: list[int] = []
        of_occurrences: defaultdict[str, list[_Moved]] = defaultdict(list)
        with self._writer.gathering():
            for run in moved:
                if run.occurrence:
                    of_occurrences[run.job].append(run)
                if kind_by_name(run.job) is JobKind.NEXT_DELAY:
                    self._recurrence.follow_delay_run(subject_of(run.job), run.id, run.state in FINAL)
                elif run.state is State.FAILED and self._catalog.options(run.job).on_failure:
                    failed.append(run.id)
            for runs in on_failure.handler_runs(self._context, self._catalog, failed):
                self._writer.add_soon(runs)
            self._context.store.jobs.load(sorted(of_occurrences), lock=True)
            for job in sorted(of_occurrences):
                self._add_to_occurrences(job, of_occurrences[job])

    def _add_to_occurrences(self, job: str, runs: list[_Moved]) -> None:
        with self._recurrence.editing(job) as state:
            by_number = {occurrence.number: occurrence for occurrence in state.occurrences}
            for run in runs:
                occurrence = by_number[run.occurrence or 0]
                if run.started is not None:
                    occurrence.started = min(occurrence.started or run.started, run.started)
                if run.state not in FINAL:
                    continue
                occurrence.remaining -= 1
                occurrence.ended = max(occurrence.ended or run.ended, run.ended)
                if run.state is not State.SUCCEEDED and occurrence.outcome is not State.FAILED:
                    occurrence.outcome = run.state
                    occurrence.error = run.error

    def _log(self, settlement: Settlement) -> None:
        claim, state = settlement.claim, settlement.state
        if settlement.started is None:
            return
        cause = f": {first_line(failures.unpack(settlement.error).summary)}" if settlement.error else ""
        level = logging.DEBUG
        what = str(state)
        if state is State.FAILED:
            level = logging.ERROR
        elif state is State.CANCELLED:
            level = logging.INFO
        elif state is State.READY:
            level = logging.WARNING
            what = "will run again"
        elif state is State.SCHEDULED:
            level = logging.WARNING if settlement.failed else logging.DEBUG
            what = f"will run again in {times.format_duration(settlement.due - settlement.ended)}"
        self._context.report(
            level, "run %d of %s %s%s", claim.id, claim.job, what, cause, run=claim.id, job=claim.job
        )
